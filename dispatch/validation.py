"""Checks a document against a pydantic model and words everything that is wrong with it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cache
from re import findall
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from dispatch.model.errors import BadInput, Problem, unknown_name

ModelT = TypeVar("ModelT", bound=BaseModel)
Place = tuple[str | int, ...]


@dataclass
class Findings:
    """Collects problems and warnings, so that a user sees all of them at once."""

    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def problem(self, message: str, file: str = "", place: Place = ()) -> None:
        self.problems.append(Problem(message, file, spell_place(place)))

    def warn(self, message: str, file: str = "", place: Place = ()) -> None:
        self.warnings.append(Problem(message, file, spell_place(place)))

    def raise_problems(self) -> None:
        if self.problems:
            raise BadInput(*dict.fromkeys(self.problems))

    def validate(
        self, model: type[ModelT], document: Any, *, file: str = "", place: Place = (), context: Any = None
    ) -> ModelT | None:
        """The parsed document, or None. An unknown key is a problem if it is near a known one, else a warning."""
        explained = set()
        for where, key, meant in _unknown_keys(model, document, place):
            if meant:
                self.problem(f'unknown key "{key}". Did you mean "{meant}"?', file, (*where, key))
                explained |= {(*where, meant), (*where, key)}
            else:
                self.warn(f'unknown key "{key}" is not used', file, (*where, key))
        try:
            return model.model_validate(document, context=context)
        except ValidationError as error:
            for each in error.errors():
                if (where := (*place, *each["loc"])) not in explained:
                    self.problem(_word(each), file, where)
            return None


def parse(model: type[ModelT], document: Any, file: object = "") -> ModelT:
    """The document as a pydantic model. Raises BadInput with all its problems, misspelt keys included."""
    findings = Findings()
    parsed = findings.validate(model, document, file=str(file))
    findings.raise_problems()
    assert parsed is not None
    return parsed


def spell_place(place: Place) -> str:
    return "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}" for part in place if part != ""
    ).lstrip(".")


def misspelling_of(key: str, known: Iterable[str]) -> str | None:
    def likeness(name: str) -> float:
        # A shared stem catches "retries" for "retry".
        stem = 0.1 if len(name) >= 4 and key[:4] == name[:4] else 0
        return SequenceMatcher(None, key.lower(), name).ratio() + stem

    nearest = max(known, key=likeness, default=None)
    return nearest if nearest and likeness(nearest) >= 0.75 else None


def _unknown_keys(annotation: Any, value: Any, place: Place) -> Iterator[tuple[Place, str, str | None]]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is list and isinstance(value, list):
        if arguments[0] is not Any:
            for index, inner in enumerate(value):
                yield from _unknown_keys(arguments[0], inner, (*place, index))
    elif origin is dict and isinstance(value, dict):
        for key, inner in value.items():
            yield from _unknown_keys(arguments[1], inner, (*place, key))
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel) and isinstance(value, dict):
        known = _annotations(annotation)
        for key, inner in value.items():
            if key not in known:
                yield place, str(key), misspelling_of(str(key), known.keys() - value.keys())
            elif isinstance(inner, dict | list):
                yield from _unknown_keys(known[key], inner, (*place, key))
    elif origin not in (list, dict):
        for option in arguments:
            yield from _unknown_keys(option, value, place)


@cache
def _annotations(model: type[BaseModel]) -> dict[str, Any]:
    return {each.alias or name: each.annotation for name, each in model.model_fields.items()}


def _word(error: Mapping[str, Any]) -> str:
    match error["type"]:
        case "missing":
            return "is required"
        case "literal_error":
            return unknown_name(
                "value",
                error["input"],
                findall(r"'([^']*)'", error["ctx"]["expected"]) or [error["ctx"]["expected"]],
            )
        case "value_error":
            return str(error["ctx"]["error"])
        case "model_type" | "dict_type":
            return "should be an object of keys and values"
        case "extra_forbidden":
            return "is not a known key"
    return str(error["msg"]).replace("Input should", "should")
