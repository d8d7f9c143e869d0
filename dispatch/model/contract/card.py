"""A card as a worker sees it."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal

from dispatch.model.states import UNFINISHED, Mode, State


@dataclass(frozen=True)
class Signal:
    """A person's move. `subject` is the hash that the card's wait carried at that moment."""

    kind: Literal["approve", "reject", "needs_changes", "complete"]
    by: str
    at: float = 0.0
    note: str = ""
    evidence: Any = None
    subject: str | None = None
    # For a gate with `choose`: the entry, counted from 0.
    choice: int | None = None


@dataclass(kw_only=True)
class Card:
    run_id: str
    path: str
    role: str | None = None
    mode: Mode = "live"
    attempt: int = 1
    instruction: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=dict)
    item: Any = None
    # The parameters of the workflow that the card's stage is written in.
    parameters: dict[str, Any] = field(default_factory=dict)
    # The stage's own settings, for the workers behind gates, reports, `for_each` and `revise`.
    stage: dict[str, Any] = field(default_factory=dict)
    # From this attempt's last `Waiting` or `Spawned`, and its last `checkpoint`.
    handle: Any = None
    checkpointed: Any = None
    signal: Signal | None = None

    @property
    def idempotency_key(self) -> str:
        """The same for every call of one attempt, on whichever node; new for a retry."""
        return idempotency_key(self.run_id, self.path, self.attempt)


@dataclass(frozen=True)
class Result:
    """Where another card stands. `key` is its path below its parent."""

    key: str
    path: str
    role: str | None
    state: State
    attempt: int
    summary: str
    output: Any
    artifacts: dict[str, str]
    error: dict[str, Any] | None
    cost_usd: float | None
    # "run", or where the result came from instead: "cache", "fixture" or "synthesized".
    source: str
    # The card that a mock made up, if this result is that card's or came after it.
    synthesized_from: str | None = None
    # For a stage that was revised: the card of the try that this result is from.
    replaced_by: str | None = None
    # It failed under `on_failure: continue`, so what follows it goes on.
    continued: bool = False

    @property
    def is_finished(self) -> bool:
        return self.state not in UNFINISHED


def digest(value: Any) -> str:
    """A SHA-256 of any JSON value that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def card_id(run_id: str, path: str) -> str:
    return f"card_{digest([run_id, path])[:20]}"


def idempotency_key(run_id: str, path: str, attempt: int) -> str:
    return f"{run_id}:{digest(path)[:16]}:{max(attempt, 1)}"


def asked_of(card: Card) -> list[Any]:
    asked = [card.instruction, card.params, card.inputs, card.folders, card.item]
    return [*asked, card.parameters] if card.parameters else asked


def input_hash(card: Card, *more: Any) -> str:
    """Identifies what a card was asked, in whichever run."""
    asked = json.dumps([*asked_of(card), *more], sort_keys=True)
    return digest(asked.replace(card.run_id, "RUN_ID"))


def is_safe_relative_path(path: str) -> bool:
    """Whether the path stays inside the folder it is joined to."""
    return "\0" not in path and not {"", ".", ".."} & set(path.replace("\\", "/").split("/"))
