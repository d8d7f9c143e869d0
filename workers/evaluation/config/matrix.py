"""A config's `matrix`: every combination of its values is an arm, which is the config with those keys set."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from workers.evaluation.config.overrides import TRAINING_KEYS, is_within, key_of

# An arm's values, by their keys in the config.
Settings = dict[str, Any]

_MOST_ARMS = 200
_NOT_FOR_AN_ARM = (*TRAINING_KEYS, "evolver", "refine", "start_from", "task_info", "template", "trainer")


def arms_of(matrix: Mapping[str, Sequence[Any]]) -> dict[str, Settings]:
    """By name. The last key changes fastest."""
    combinations = (dict(zip(matrix, values, strict=True)) for values in product(*matrix.values()))
    return {f"arm-{number}": settings for number, settings in enumerate(combinations, start=1)}


def matrix_problems(matrix: Any, overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each message with its key."""
    if not isinstance(matrix, Mapping) or not all(isinstance(key, str) for key in matrix):
        yield "should give lists for keys of the config, as in {model: [lab/small, lab/large]}", "matrix"
        return
    for key, values in matrix.items():
        if message := _key_problem(key, overrides) or _values_problem(values):
            yield message, f"matrix.{key}"
    arms = prod(len(values) for values in matrix.values() if isinstance(values, list))
    if arms > _MOST_ARMS:
        yield f"has {arms:,} combinations, more than the limit of {_MOST_ARMS}", "matrix"


def _key_problem(key: str, overrides: Sequence[str]) -> str | None:
    if not all(key.split(".")) or is_within(key, "matrix"):
        return "should be a key of the config, such as agent.params.prompt"
    if any(is_within(key, unread) for unread in _NOT_FOR_AN_ARM):
        return "has no effect on an evaluation"
    for overridden in map(key_of, overrides):
        if is_within(overridden, key):
            return (
                f"would replace the override of {overridden}. Override the list, as in 'matrix.{key}=[VALUE]'"
            )
    return None


def _values_problem(values: Any) -> str | None:
    if isinstance(values, Mapping):
        return "should be a list of values. Write the key in one piece, as in agent.params.prompt"
    if not isinstance(values, list) or not values:
        return "should be a list of one or more values"
    for position, value in enumerate(values[: _MOST_ARMS + 1]):
        if value in values[:position]:
            return f"has {value!r:.60} twice"
    return None
