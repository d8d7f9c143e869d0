"""The file of `--labels`: someone's own verdicts on an evaluation's answers, to check its judges against."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dispatch import BadInput, Problem, files, unknown_name
from workers.evaluation.config.sections import EvalConfig, shown_path
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.task_sets import first_problems, id_of
from workers.pipelines.stage_tasks import field_of

_MOST_GRADES = 21
# For the first judge. If there is a `label`, the others may hold anything, such as the judge's own score.
_COLUMNS = ("label", "score", "passed", "pass", "correct", "verdict", "human")
_WORDS = {
    **dict.fromkeys(("true", "yes", "y", "pass", "passed", "correct", "right"), True),
    **dict.fromkeys(("false", "no", "n", "fail", "failed", "incorrect", "wrong"), False),
}

# Whether the answer passes, or its score.
Label = bool | float


class TrialName(NamedTuple):
    arm: str | None
    task: str
    repeat: int


@dataclass
class JudgeLabels:
    column: str
    # Either all say pass or fail, or all are scores on the judge's scale.
    by_trial: dict[TrialName, Label]
    # The lowest score that passes, if the config says it.
    pass_score: float | None
    warnings: list[str] = field(default_factory=list)


class _Row(NamedTuple):
    place: str
    trial: TrialName
    fields: dict[str, Any]


def read_labels(file: Path, evaluation: Evaluation, config: EvalConfig) -> dict[str, JudgeLabels]:
    """By the name of the judge. Raises BadInput with every problem."""
    if evaluation.is_matrix and config.varies("judge", "judges"):
        message = f"the arms have different judges. Name one arm, such as {evaluation.arms[0].name}"
        raise BadInput(f"--labels: {message}")
    reader = _LabelReader(file, evaluation)
    rows = reader.rows()
    judges = config.by_judge()
    labels = {}
    for name, column in _columns(rows, config, file).items():
        labels[name] = reader.labels(rows, column, judges[name])
    reader.raise_problems()
    return labels


def _columns(rows: list[_Row], config: EvalConfig, file: Path) -> dict[str, str]:
    """By the name of the judge whose labels it holds."""

    def is_filled(column: str) -> bool:
        return any(field_of(row.fields, column) not in (None, "") for row in rows)

    columns = {name: name for name in config.judges if is_filled(name)}
    first = next(iter(config.by_judge()))
    general = [column for column in _COLUMNS if column not in config.judges and is_filled(column)]
    if "label" in general:
        general = ["label"]
    if first in columns:
        general.append(first)
    if len(general) > 1:
        message = (
            f"{' and '.join(general)} may each hold the labels for the judge {first}. Rename all but one."
        )
        raise BadInput(Problem(message, shown_path(file.absolute())))
    if not (general or columns):
        named = " or one that is named after a judge" if config.judges else ""
        message = f'has no labels. They go in a column "label"{named}: true or false, or a score.'
        raise BadInput(Problem(message, shown_path(file.absolute())))
    return {first: general[0]} | columns if general else columns


class _LabelReader:
    def __init__(self, file: Path, evaluation: Evaluation) -> None:
        self._file = file
        self._is_matrix = evaluation.is_matrix
        self._arms = {arm.arm: arm for arm in evaluation.arms}
        self._task_ids = {name: set(arm.tasks()) for name, arm in self._arms.items()}
        self._problems: list[Problem] = []

    def rows(self) -> list[_Row]:
        """Raises BadInput unless each names one trial."""
        rows = []
        for place, row in files.read_rows(self._file):
            try:
                rows.append(_Row(place, self._trial_of(row), row))
            except ValueError as error:
                self._problem(str(error), place)
        self.raise_problems()
        return rows

    def labels(self, rows: list[_Row], column: str, config: EvalConfig) -> JudgeLabels:
        found: dict[TrialName, tuple[str, Label]] = {}
        blank = repeated = 0
        for place, trial, fields in rows:
            written = field_of(fields, column)
            label = _as_label(written)
            if written in (None, ""):
                blank += 1
            elif label is None:
                self._problem(
                    f"{column} should be true or false, pass or fail, or a score, not {written!r:.60}", place
                )
            elif trial not in found:
                found[trial] = (place, label)
            elif found[trial][1] == label:
                repeated += 1
            else:
                self._problem(
                    f'the answer to "{trial.task}" has another {column} in {found[trial][0]}', place
                )
        labels = JudgeLabels(column, self._on_scale(found, config), _pass_score(config))
        if blank:
            labels.warnings.append(f"rows whose {column} is empty are left out: {blank:,}")
        if repeated:
            labels.warnings.append(f"rows that repeat an earlier row's {column} count once: {repeated:,}")
        return labels

    def raise_problems(self) -> None:
        if self._problems:
            raise BadInput(*first_problems(self._problems))

    def _trial_of(self, row: Any) -> TrialName:
        """Raises ValueError."""
        task_id = id_of(row) if isinstance(row, dict) else None
        if task_id is None:
            raise ValueError('a row needs the "id" of a task, and a "label"')
        arm = self._arm_of(row)
        if str(task_id) not in self._task_ids[arm]:
            raise ValueError(f'the evaluation has no task with the id "{task_id!s:.100}"')
        repeats = self._arms[arm].design.repeats
        written = field_of(row, "repeat")
        if written in (None, "") and repeats == 1:
            return TrialName(arm, str(task_id), 1)
        if written in (None, ""):
            raise ValueError(
                f'each task has {repeats:,} answers, so a row needs the "repeat" that it is about'
            )
        repeat = _as_label(written)
        if isinstance(repeat, float) and repeat.is_integer() and 1 <= repeat <= repeats:
            return TrialName(arm, str(task_id), int(repeat))
        raise ValueError(f"repeat should be from 1 to {repeats:,}, not {written!r:.60}")

    def _arm_of(self, row: Mapping[str, Any]) -> str | None:
        written = field_of(row, "arm")
        if written in (None, ""):
            if self._is_matrix:
                raise ValueError('each arm has its own answers, so a row needs its "arm", such as arm-1')
            return next(iter(self._arms))
        if str(written) not in self._arms:
            raise ValueError(unknown_name("arm", str(written), filter(None, self._arms)))
        return str(written)

    def _on_scale(
        self, found: Mapping[TrialName, tuple[str, Label]], config: EvalConfig
    ) -> dict[TrialName, Label]:
        values = {label for _, label in found.values()}
        if _are_pass_or_fail(values, config.score_range):
            return {trial: bool(label) for trial, (_, label) in found.items()}
        if len(values) > _MOST_GRADES:
            self._problem(f"has {len(values):,} different scores, and kappa is for a few. Round them.")
        # A rubric's score is divided by this, and whoever labels by the same rubric has not done that.
        max_score = config.judge.get("max_score")
        divisor = max_score if isinstance(max_score, int | float) and max_score > 0 and max(values) > 1 else 1
        lowest, highest = config.score_range or (-math.inf, math.inf)
        for place, label in found.values():
            if isinstance(label, bool):
                self._problem("says pass or fail, where other rows have a score", place)
            elif not lowest <= label / divisor <= highest:
                scale = f"{lowest * divisor:g} to {highest * divisor:g}"
                self._problem(f"{label:g} is outside the judge's scale, {scale}", place)
        return {trial: label / divisor for trial, (_, label) in found.items()}

    def _problem(self, message: str, place: str = "") -> None:
        self._problems.append(Problem(message, shown_path(self._file.absolute()), place))


def _as_label(written: Any) -> Label | None:
    if isinstance(written, bool):
        return written
    text = str(written).strip().lower()
    with suppress(ValueError):
        return float(text) if math.isfinite(float(text)) else None
    return _WORDS.get(text)


def _are_pass_or_fail(values: Collection[Label], score_range: tuple[float, float] | None) -> bool:
    """0 and 1 are, unless all are 1 on a scale where that is a low score."""
    if all(isinstance(value, bool) for value in values):
        return True
    return set(values) <= {0, 1} and (0 in values or score_range is None or score_range[1] == 1)


def _pass_score(config: EvalConfig) -> float | None:
    written = config.judge.get("pass_score")
    return written if isinstance(written, int | float) else None
