"""What a card is asked to do."""

from collections.abc import Collection
from typing import Any, NotRequired, TypedDict, cast

# store/moves/upgrades.py brings the specs of an older run up to this.
SPEC_VERSION = 2

# By the name under which a card gets it: the path of another card, and a part of that card's result.
# For a card of another run, that run's id comes third. Within a group, the path is a name; see groups.py.
Takes = dict[str, list[str]]
# In place of a path, for a part of the card's own item.
OWN_CARD = ""


class Expression(TypedDict):
    # As the user wrote it, and as Jinja reads it if that differs.
    text: str
    code: NotRequired[str]
    # By what it calls them: "item", or "STAGE.PART". It also has the card's parameters.
    takes: Takes


class InnerStage(TypedDict):
    id: str
    role: str
    depends_on: list[str]
    priority: int
    spec: "Spec"


class Group(TypedDict):
    name: str
    # Each comes after those that it depends on.
    stages: list[InnerStage]
    result: NotRequired[Expression]


class EarlierResults(TypedDict):
    run_id: str
    # The names of the stages below that run again in any case.
    redone: list[str]


class Spec(TypedDict, total=False):
    """What a card is asked to do. It is stored as JSON, without the keys that have their default."""

    # These become the Card's fields of the same names.
    instruction: str
    params: dict[str, Any]
    inputs: dict[str, Any]
    folders: dict[str, str]
    item: Any
    parameters: dict[str, Any]
    stage: dict[str, Any]
    # These add other cards' results to `inputs`, `folders`, `parameters` and `stage`.
    takes: Takes
    takes_folders: Takes
    takes_parameters: Takes
    takes_stage: Takes
    # Parameters that are too long to repeat on every card, as blobs of JSON.
    long_parameters: dict[str, str]
    # For those that are taken, and so could not be checked at submit.
    parameter_schemas: dict[str, Any]

    when: Expression
    group: Group
    # What the items of a fan-out get, besides what they inherit.
    each: "Spec"
    # In and around groups: the stage that this card is of, and by name the cards of the groups that it is in.
    name: str
    scope: dict[str, str]
    # If this card fails, what follows it goes on.
    continues: bool
    # A card below this one `continues`.
    may_have_errors: bool
    # It comes after such a card, and so is looked at again if that is retried.
    may_be_redone: bool

    retries: int
    backoff_ms: int
    deadline_ms: int
    # The stages whose `revise` would try this card again.
    loops: list[str]

    # Only children have these. `Child` explains them.
    result_codes: list[str]
    stop_codes: list[str]
    cache_key: str
    key_covers_item: bool
    reuse: str
    replaces: str

    # The path of a made-up result that this card comes after.
    synthesized_from: str
    # The path of a made-up result that one of its children is, or comes after.
    synthesized_below: str
    # By stage, the path of the card that stands for it in the try that this card is part of.
    tries: dict[str, str]
    # The same among this card's own children.
    own_tries: dict[str, str]
    # What `retry --refresh` gave a completed stage, for its further tries.
    for_later_tries: "Spec"
    # It has been begun anew, and its records are still those from before.
    has_old_records: bool
    # In a rerun: the card of the same path there answers for this one, if it was asked the same.
    earlier_run: EarlierResults


# The keys that a child takes over from the card that it is `like`.
INHERITED = (
    "instruction",
    "params",
    "inputs",
    "folders",
    "item",
    "takes",
    "takes_folders",
    "parameters",
    "takes_parameters",
    "long_parameters",
    "parameter_schemas",
    "scope",
    "retries",
    "backoff_ms",
    "deadline_ms",
)
# The keys that are added while a run goes on, and that no workflow gives.
ADDED_AT_RUN_TIME = (
    "synthesized_from",
    "synthesized_below",
    "replaces",
    "tries",
    "own_tries",
    "for_later_tries",
    "earlier_run",
    "has_old_records",
)
# The workers of parent cards that only wrap a stage. The stage's settings are meant for their children.
WRAPPER_WORKERS = ("for-each", "revise", "group")


def part_of(spec: Spec, keys: Collection[str]) -> Spec:
    return cast(Spec, {key: value for key, value in spec.items() if key in keys})


def spec_for_tries(spec: Spec) -> Spec:
    """What a new try of a stage starts from."""
    if refreshed := spec.get("for_later_tries"):
        return refreshed.copy()
    return part_of(spec, spec.keys() - ADDED_AT_RUN_TIME)


def approvers_of(spec: Spec) -> list[str]:
    """The names of the only tokens that may decide at a gate. Empty if any may."""
    return list(spec.get("stage", {}).get("approvers", ()))


def tries_seen_by(spec: Spec) -> dict[str, str]:
    """The cards that stand for stages, as the card with this spec sees them."""
    return {**spec.get("tries", {}), **spec.get("own_tries", {})}


def synthesized_origin(spec: Spec) -> str | None:
    return spec.get("synthesized_from") or spec.get("synthesized_below")
