"""The settings of the built-in judges. docs/reference/judges.md explains each. Standard library only."""

from typing import Any, TypedDict

_REFERENCE_SETTINGS = {"expected", "field", "answer_tag"}
# Each built-in judge, and the settings that it reads.
BUILT_IN = {
    "exact": _REFERENCE_SETTINGS | {"ignore_case"},
    "contains": _REFERENCE_SETTINGS | {"ignore_case"},
    "regex": {"pattern", "field", "answer_tag", "ignore_case"},
    "numeric": _REFERENCE_SETTINGS | {"tolerance", "relative_tolerance"},
    "choice": _REFERENCE_SETTINGS | {"choices", "reference_is"},
    "json": _REFERENCE_SETTINGS | {"fields", "schema", "ignore_case", "tolerance"},
    "rubric": {"rubric", "fields", "model", "backends", "max_score"},
    "tests": {"field", "timeout_s", "memory_mb", "workdir", "file"},
}


class JudgeSettings(TypedDict, total=False):
    """The part of a judge role's config that its judge reads."""

    # A built-in judge's name, or the code of a user's own.
    judge: str

    expected: Any
    pattern: str | None
    field: str | None
    choices: str | list[str] | None
    reference_is: str | None
    fields: list[str] | None
    # The schema itself, also where the config named a file.
    schema: dict[str, Any] | None
    answer_tag: str | None
    ignore_case: bool
    tolerance: float
    relative_tolerance: float | None

    # Its text, also where the config named a file.
    rubric: str | None
    # As `ModelConfig.as_params` writes it.
    model: dict[str, Any]
    max_score: float

    timeout_s: int
    memory_mb: int
    workdir: bool | str
    file: str | None
