"""The parameters that tuning may change, as coordinates of a unit cube."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat, model_validator

from dispatch import BadInput, parse

MAX_PATHS = 12
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
_GOLDEN = 0.6180339887498949

Parameters = dict[str, Any]
# The keys and indices that lead to a value within the parameters.
Place = tuple[str | int, ...]


class ParameterSpec(BaseModel):
    type: Literal["float", "int", "categorical"] = "float"
    scale: Literal["linear", "log"] = "linear"
    lower: FiniteFloat | None = None
    upper: FiniteFloat | None = None
    choices: list[Any] = []

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.type == "categorical":
            if not self.choices:
                raise ValueError("needs choices")
        elif self.lower is None or self.upper is None or self.lower >= self.upper:
            raise ValueError("needs lower and upper, with lower below upper")
        elif self.scale == "log" and self.lower <= 0:
            raise ValueError("needs a lower above zero, as its scale is log")
        return self

    def value_at(self, unit: float) -> Any:
        """The value at a position in the range, which goes from 0 to 1. Beyond those, it lies outside the range."""
        if unit in (0, 1) and self.type == "float":
            return self.upper if unit else self.lower
        if self.type == "categorical":
            return deepcopy(self.choices[min(int(unit * len(self.choices)), len(self.choices) - 1)])
        low, high = self._ends()
        value = low + unit * (high - low)
        value = math.exp(value) if self.scale == "log" else value
        return round(value) if self.type == "int" else value

    def unit_of(self, value: Any) -> float:
        """Where a value lies, or the middle if it is not of this kind."""
        if self.type == "categorical":
            return (self.choices.index(value) + 0.5) / len(self.choices) if value in self.choices else 0.5
        if not isinstance(value, int | float) or (self.scale == "log" and value <= 0):
            return 0.5
        low, high = self._ends()
        position = math.log(value) if self.scale == "log" else value
        return min(max((position - low) / (high - low), 0), 1)

    def shifted(self, factor: float) -> Self:
        assert self.lower is not None and self.upper is not None
        return self.model_copy(update={"lower": self.lower * factor, "upper": self.upper * factor})

    def around(self, value: float) -> Self:
        """A range that is as wide, with this value in its middle."""
        low, high = self._ends()
        if self.scale == "log":
            return self.shifted(value / math.exp((low + high) / 2))
        return self.model_copy(update={"lower": value - (high - low) / 2, "upper": value + (high - low) / 2})

    def _ends(self) -> tuple[float, float]:
        """On the range's own scale."""
        assert self.lower is not None and self.upper is not None
        if self.scale == "log":
            return math.log(self.lower), math.log(self.upper)
        return self.lower, self.upper


# By dotted path. A path to a list or an object stands for each value in it.
Space = Annotated[dict[str, ParameterSpec], Field(max_length=MAX_PATHS)]


class _SpaceFile(BaseModel):
    space: Space


def check_space(document: Any, parameters: Parameters, file: object) -> None:
    """Raises BadInput unless the document is a space for these parameters."""
    coordinates(parse(_SpaceFile, {"space": document}, file).space, parameters)


@dataclass(frozen=True)
class Coordinate:
    path: str
    place: Place
    spec: ParameterSpec
    # Values of one list follow the same Halton sequence, each shifted by its own amount.
    shift: float

    def value_in(self, parameters: Parameters) -> Any:
        """None if these parameters do not have it yet."""
        value: Any = parameters
        for step in self.place:
            if isinstance(value, dict):
                value = value.get(step)
            elif value:
                value = value[step]
        return value

    def unit_in(self, parameters: Parameters) -> float:
        return self.spec.unit_of(self.value_in(parameters))


def coordinates(space: Mapping[str, ParameterSpec], parameters: Parameters) -> list[Coordinate]:
    """Raises BadInput for a path that cannot be set."""
    for path in space:
        if inner := next((other for other in space if other.startswith(f"{path}.")), None):
            raise BadInput(f'the path "{inner}" lies within "{path}": give only one of them')
    found = []
    for path, spec in sorted(space.items()):
        place, value = _locate(parameters, path)
        # A choice may itself be a list or an object.
        is_whole = any(isinstance(choice, list | dict) for choice in spec.choices)
        places_below = [()] if is_whole else [below for below, _ in _leaves(value)]
        for below in places_below:
            shift = sum((step + 1) * _GOLDEN for step in below if isinstance(step, int))
            found.append(Coordinate(path, (*place, *below), spec, shift))
    return found


def halton_point(index: int, chosen: Sequence[Coordinate], paths: Iterable[str]) -> list[float]:
    bases = dict(zip(sorted(paths), _PRIMES, strict=False))
    return [(_radical_inverse(index, bases[each.path]) + each.shift) % 1 for each in chosen]


def setting_at(parameters: Parameters, chosen: Sequence[Coordinate], point: Iterable[float]) -> Parameters:
    return _changed(
        parameters, [(each.place, each.spec.value_at(u)) for each, u in zip(chosen, point, strict=True)]
    )


def with_values(parameters: Parameters, values: Mapping[str, Any]) -> Parameters:
    """`values` are by dotted path."""
    for path, value in values.items():
        parameters = _changed(parameters, [(_locate(parameters, path)[0], value)])
    return parameters


def ranges_around(parameters: Parameters) -> dict[str, ParameterSpec]:
    """A range for each number among the parameters, by its dotted path."""
    ranges = {}
    for place, value in _leaves(parameters):
        steps = [str(step) for step in place]
        has_dotted_path = bool(steps) and all(step and "." not in step for step in steps)
        if has_dotted_path and _is_tunable(value):
            ranges[".".join(steps)] = _range_around(value)
    return ranges


def _is_tunable(value: Any) -> bool:
    """Not a bool, nor a number so large or so small that its range would leave the floats."""
    return type(value) in (int, float) and (value == 0 or 1e-300 < abs(value) < 1e300)


def _range_around(value: float) -> ParameterSpec:
    kind: Literal["int", "float"] = "int" if isinstance(value, int) else "float"
    if value > 0:
        return ParameterSpec(type=kind, scale="log", lower=value / 10, upper=value * 10)
    reach = abs(value) or 1
    return ParameterSpec(type=kind, scale="linear", lower=value - reach, upper=value + reach)


def _locate(parameters: Parameters, path: str) -> tuple[Place, Any]:
    """A number in a path picks from a list. Keys that are not there yet may be set."""
    place: list[str | int] = []
    value: Any = parameters
    is_new = False
    for word in path.split("."):
        if isinstance(value, list) and word.isdecimal() and int(word) < len(value):
            place.append(int(word))
            value = value[int(word)]
        elif word and (is_new or isinstance(value, dict)):
            is_new = is_new or word not in value
            place.append(word)
            value = None if is_new else value[word]
        else:
            raise BadInput(f'the path "{path}" does not fit the parameters at "{word}"')
    return tuple(place), value


def _leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, (*place, key))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _leaves(inner, (*place, index))
    else:
        yield place, value


def _changed(parameters: Parameters, changes: Iterable[tuple[Place, Any]]) -> Parameters:
    changed = deepcopy(parameters)
    for (*above, last), value in changes:
        holder: Any = changed
        for step in above:
            holder = holder.setdefault(step, {}) if isinstance(holder, dict) else holder[step]
        holder[last] = value
    return changed


def _radical_inverse(index: int, base: int) -> float:
    """The digits of the index, mirrored about the point: 6 is 110 in base 2, and gives 0.011."""
    value = 0.0
    digit_weight = 1.0
    while index:
        index, digit = divmod(index, base)
        digit_weight /= base
        value += digit * digit_weight
    return value
