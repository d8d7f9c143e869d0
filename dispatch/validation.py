"""Checks a document against a pydantic model and words everything that is wrong with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from re import findall
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from dispatch.files import as_typed
from dispatch.model.contract.worker import Config
from dispatch.model.errors import BadInput, Problem, unknown_name
from dispatch.model.wording.keys import key_meant, misspelling_of, only_describes, unknown_key

ModelT = TypeVar("ModelT", bound=BaseModel)
Place = tuple[str | int, ...]


@dataclass
class Findings:
    """Collects problems and warnings, so that a user sees all of them at once."""

    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    # Where each problem is, as keys and indexes. A Problem has its place only as text.
    problem_places: list[Place] = field(default_factory=list)

    def problem(self, message: str, file: str = "", place: Place = ()) -> None:
        self.problem_places.append(place)
        self.problems.append(Problem(message, file, spell_place(place)))

    def warn(self, message: str, file: str = "", place: Place = ()) -> None:
        self.warnings.append(Problem(message, file, spell_place(place)))

    def has_problem_within(self, place: Place) -> bool:
        return any(found[: len(place)] == place for found in self.problem_places)

    def raise_problems(self) -> None:
        if self.problems:
            raise BadInput(*dict.fromkeys(self.problems))

    def validate(
        self, model: type[ModelT], document: Any, *, file: str = "", place: Place = (), context: Any = None
    ) -> ModelT | None:
        """The parsed document, or None. An unknown key is a problem, unless it only describes.

        A model with `extra="allow"` answers for its other keys itself. A worker's Config does not count as
        one: it allows them only so that stored roles load.
        """
        document, unknown = _read_as(model, document, place)
        reported: set[Place] = set()
        misspelt: set[Place] = set()
        for each in unknown:
            self.problem(unknown_key(each.key, each.known), file, (*each.place, each.key))
            reported.add((*each.place, each.key))
            # The key that was meant is missing for the same reason.
            if meant := key_meant(each.key, each.known):
                misspelt.add((*each.place, meant))
        try:
            return model.model_validate(document, context=context)
        except ValidationError as error:
            for fault in error.errors():
                where = (*place, *fault["loc"])
                explained = misspelt if fault["type"] == "missing" else reported
                if where not in explained:
                    self.problem(_message_of(fault), file, where)
            return None


def parse(model: type[ModelT], document: Any, file: object = "") -> ModelT:
    """The document as a pydantic model. Raises BadInput with all its problems, unknown keys included."""
    findings = Findings()
    parsed = findings.validate(model, document, file=str(file))
    findings.raise_problems()
    assert parsed is not None
    return parsed


def as_declared(model: type[BaseModel], document: Any) -> Any:
    """The document without its describing keys, and with what was typed wherever the model takes text."""
    return _read_as(model, document, ())[0]


def spell_place(place: Place) -> str:
    return "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}" for part in place if part != ""
    ).lstrip(".")


@dataclass(frozen=True)
class _UnknownKey:
    place: Place
    key: str
    known: list[str]


def _read_as(annotation: Any, value: Any, place: Place) -> tuple[Any, list[_UnknownKey]]:
    """The value as `as_declared` gives it, and its unknown keys at every depth."""
    if not isinstance(value, dict | list):
        return value, []
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _read_as(arguments[0], value, place)
    if origin in (Union, UnionType):
        readings = [_read_as(option, value, place) for option in arguments if _may_hold(option, value)]
        # The user most likely meant the option under which the fewest keys are unknown.
        return min(readings, key=lambda reading: len(reading[1]), default=(value, []))
    if not _may_hold(annotation, value):
        return value, []
    if _is_model(annotation):
        assert isinstance(value, dict)
        return _read_as_model(annotation, value, place)
    if not arguments or arguments[-1] is Any:
        return value, []
    if arguments[-1] is str:
        return as_typed(value), []
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    kept, unknown = {}, []
    for key, inner in entries:
        kept[key], found = _read_as(arguments[-1], inner, (*place, key))
        unknown += found
    return (kept if isinstance(value, dict) else list(kept.values())), unknown


def _read_as_model(
    model: type[BaseModel], document: dict[Any, Any], place: Place
) -> tuple[Any, list[_UnknownKey]]:
    known = _annotations(model)
    unused = known.keys() - document.keys()
    is_open = model.model_config.get("extra") == "allow" and not issubclass(model, Config)
    kept, unknown = {}, []
    for key, inner in document.items():
        if key in known:
            if known[key] in (str, str | None) and isinstance(inner, int | float):
                inner = as_typed(document)[key]
            kept[key], found = _read_as(known[key], inner, (*place, key))
            unknown += found
        elif not only_describes(str(key)):
            kept[key] = inner
            if not is_open or misspelling_of(str(key), unused):
                unknown.append(_UnknownKey(place, str(key), list(known)))
    return kept, unknown


def _is_model(annotation: Any) -> bool:
    return (
        get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel)
    )


def _may_hold(annotation: Any, value: dict[Any, Any] | list[Any]) -> bool:
    kind = get_origin(annotation) or annotation
    if kind is Annotated:
        return _may_hold(get_args(annotation)[0], value)
    if kind in (Any, Union, UnionType):
        return True
    if isinstance(value, list):
        return kind in (list, Sequence)
    return kind in (dict, Mapping) or _is_model(annotation)


@cache
def _annotations(model: type[BaseModel]) -> dict[str, Any]:
    return {each.alias or name: each.annotation for name, each in model.model_fields.items()}


def _message_of(error: Mapping[str, Any]) -> str:
    match error["type"]:
        case "missing":
            return "is required"
        case "literal_error":
            # pydantic lists the allowed values in one string, such as "'a', 'b' or 'c'".
            expected = error["ctx"]["expected"]
            return unknown_name("value", error["input"], findall(r"'([^']*)'", expected) or [expected])
        case "value_error":
            return str(error["ctx"]["error"])
        case "model_type" | "dict_type":
            return "should be an object of keys and values"
        case "extra_forbidden":
            return "is not a known key"
        case "int_parsing" | "int_from_float":
            return "should be a whole number, without a unit"
        case "float_parsing":
            return "should be a number, without a unit"
        case "bool_parsing":
            return "should be true or false"
    return str(error["msg"]).replace("Input should", "should")
