"""What a worker's calls return."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Completed:
    """The card's result. `artifacts` maps names to references from `Context.save`."""

    summary: str = ""
    output: Any = None
    artifacts: Mapping[str, str] = field(default_factory=dict)
    external_id: str | None = None
    # Cost that was not already reported through `Context.charge`.
    cost_usd: float | None = None
    # The output is the list of the children's outputs, assembled when it is read.
    gather: bool = False
    # It repeats a result that a mock made up.
    synthesized: bool = False


# These codes say that a rehearsal is faulty, and not that the work failed. So no run goes on without such a card.
REHEARSAL_FAULTS = ("FIXTURE_STALE", "AFTER_SYNTHESIZED")


@dataclass(frozen=True)
class Failed:
    """The attempt failed. If `retryable` and the card has retries left, a new attempt follows."""

    code: str
    message: str
    retryable: bool = False
    retry_after: float | None = None
    # The failure is itself a finding, like an agent's crash in an evaluation. Only
    # `dispatch retry --errors` redoes it.
    is_result: bool = False
    output: Any = None
    artifacts: Mapping[str, str] = field(default_factory=dict)
    external_id: str | None = None
    cost_usd: float | None = None


@dataclass(frozen=True)
class Waiting:
    """Give up the slot until a person acts or, for an external wait, `poll_after` seconds pass."""

    reason: Literal["approval", "evidence", "external"]
    handle: Any = None
    poll_after: float = 1.0
    message: str = ""
    # What the person is asked about, and a hash of it to which the approval is tied. In an object, the key
    # "diff" may hold the lines of a unified diff, which the web board colours.
    details: Any = None
    subject: str | None = None
    external_id: str | None = None


@dataclass(frozen=True)
class Take:
    """A part of another card's result, such as `Take("act", "output.answer")`.

    The part "result" is an object with its summary, output and artifacts.
    """

    card: str
    part: str = "output"
    # For a completed card of another run. `card` is then its whole path, and `prune` keeps that run's results.
    run_id: str | None = None


@dataclass(frozen=True)
class Child:
    """A card to spawn. `after` and any `Take` name siblings spawned earlier, by key."""

    key: str
    role: str | None = None
    instruction: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any | Take] = field(default_factory=dict)
    folders: Mapping[str, str | Take] = field(default_factory=dict)
    item: Any = None
    after: Sequence[str] = ()
    retries: int | None = None
    backoff_ms: int | None = None
    # Failures with these codes are findings, as with `Failed.is_result`, and are never retried.
    result_codes: Sequence[str] = ()
    priority: int | None = None
    # A live card anywhere in the store that completed under this key, with the same code, config and
    # inputs, answers for this one.
    cache_key: str | None = None
    # What may answer under that key.
    # "findings" adds failures that are results, unless their parent failed or was cancelled.
    # With "nothing" it runs, and only leaves its result for later cards.
    reuse: Literal["nothing", "completed", "findings"] = "completed"
    # Start from the instruction, params, inputs, folders and retries of the card at this path,
    # and from its role unless `role` is given.
    like: str | None = None
    # Added to the child's `stage`.
    stage: Mapping[str, Any] = field(default_factory=dict)
    # A new try of the stage with this id, made `like` it. The id then means this card to the parent and its
    # later children and, once the parent has completed, to all that follows.
    replaces: str | None = None
    # A failure with one of these codes cancels the siblings that have not begun. A retry reopens them.
    stop_codes: Sequence[str] = ()
    # It is the stage with this key, of the group that its parent is.
    inner: bool = False
    # The `cache_key` covers all that matters of the `item`, so a card with another item may answer too.
    key_covers_item: bool = False


@dataclass(frozen=True)
class Spawned:
    """Add children, which may be a generator, and be polled when all or any of them have settled."""

    children: Iterable[Child] = ()
    handle: Any = None
    wake: Literal["all", "any"] = "all"


Outcome = Completed | Failed | Waiting | Spawned


@dataclass(frozen=True)
class Estimate:
    """What a card that a dry run planned would cost live."""

    usd: float
    # What `usd` does not count, each as a phrase such as "the replies".
    leaves_out: Sequence[str] = ()


# The namespace of a run's records that holds its cards' estimates.
ESTIMATES = "dispatch.estimates"


@dataclass(frozen=True)
class Stopped:
    """What `cancel` achieved. With `try_again`, it is called again later."""

    message: str
    try_again: bool = False
