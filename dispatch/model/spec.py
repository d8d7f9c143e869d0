"""What a card is asked to do."""

from collections.abc import Collection
from typing import Any, TypedDict, cast

# store/moves/upgrades.py brings the specs of an older run up to this.
SPEC_VERSION = 2

# By the name under which a card gets it: the path of another card, and a part of that card's result.
# For a card of another run, that run's id comes third.
Takes = dict[str, list[str]]


class Spec(TypedDict, total=False):
    """What a card is asked to do. It is stored as JSON, without the keys that have their default."""

    # These become the Card's fields of the same names.
    instruction: str
    params: dict[str, Any]
    inputs: dict[str, Any]
    folders: dict[str, str]
    item: Any
    stage: dict[str, Any]
    # These add other cards' results to `inputs`, `folders` and `stage`.
    takes: Takes
    takes_folders: Takes
    takes_stage: Takes

    retries: int
    backoff_ms: int
    deadline_ms: int
    # The stages whose `revise` would try this card again.
    loops: list[str]

    # Only children have these. `Child` explains them.
    result_codes: list[str]
    stop_codes: list[str]
    cache_key: str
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


# The keys that a child takes over from the card that it is `like`.
INHERITED = (
    "instruction",
    "params",
    "inputs",
    "folders",
    "item",
    "takes",
    "takes_folders",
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
)
# The workers of parent cards that only wrap a stage. The stage's settings are meant for their children.
WRAPPER_WORKERS = ("for-each", "revise")


def part_of(spec: Spec, keys: Collection[str]) -> Spec:
    return cast(Spec, {key: value for key, value in spec.items() if key in keys})


def spec_for_tries(spec: Spec) -> Spec:
    """What a new try of a stage starts from."""
    if refreshed := spec.get("for_later_tries"):
        return refreshed.copy()
    return part_of(spec, spec.keys() - ADDED_AT_RUN_TIME)


def tries_seen_by(spec: Spec) -> dict[str, str]:
    """The cards that stand for stages, as the card with this spec sees them."""
    return {**spec.get("tries", {}), **spec.get("own_tries", {})}


def synthesized_origin(spec: Spec) -> str | None:
    return spec.get("synthesized_from") or spec.get("synthesized_below")
