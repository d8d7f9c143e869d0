"""The options of the built-in tasks. They are apart from the tasks so that a submit can check them without SciPy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, model_validator

from dispatch import BadInput, Problem, parse
from workers.kernels.data.datasets import Dataset, require_varying_target
from workers.kernels.data.dates import MOST_DAYS_AHEAD
from workers.kernels.data.held_out import HeldOutRows, hold_out, read_test_rows
from workers.kernels.data.series import read_series, series_target
from workers.kernels.data.tables import ColumnChoice, as_list, named_target, read_dataset, require_target
from workers.kernels.policies import NoveltyPolicy


class TaskOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    novelty: bool = False

    @property
    def novelty_policy(self) -> NoveltyPolicy | None:
        return NoveltyPolicy() if self.novelty else None

    def check_data(self) -> None:
        """Raises BadInput if the data that the options name cannot be used."""


class DatasetOptions(TaskOptions, ColumnChoice):
    # A file, or the object that a JSON file would hold.
    data: Any
    noise: Annotated[list[PositiveFloat], BeforeValidator(as_list)] = []
    ahead: float = Field(0, ge=0)
    # Rows to measure predictions on: those of another file, or this share of the data's.
    test: Any = None
    holdout: float | None = Field(None, gt=0, lt=1)

    @model_validator(mode="after")
    def _has_one_kind_of_test(self) -> Self:
        if self.test and self.holdout:
            raise ValueError("give either test or holdout, not both")
        return self

    def check_data(self) -> None:
        require_target(self.data, self, named_target)
        self.read()

    def read(self) -> tuple[Dataset, HeldOutRows | None]:
        training = read_dataset(self.data, self)
        has_dates = any(column.kind == "date" for column in training.columns)
        if has_dates and self.ahead > MOST_DAYS_AHEAD:
            raise BadInput(f"ahead is in days, and {self.ahead:,.0f} of them are more than a thousand years")
        held_out = None
        if self.holdout:
            training, held_out = hold_out(training, self.holdout)
        elif self.test:
            training, held_out = read_test_rows(self.test, training, drop_missing=self.drop_missing)
        require_varying_target(training, self.data if isinstance(self.data, str) else "data")
        return training, held_out


class EpisodeOptions(TaskOptions):
    split: Literal["train", "validation", "test"] = "train"


class ForecastOptions(EpisodeOptions):
    # One series for each family.
    data: Annotated[list[Any], BeforeValidator(as_list), Field(min_length=1, max_length=10)]
    # The columns of the time and of the values.
    x: Annotated[list[str], BeforeValidator(as_list)] = []
    y: str | None = None
    drop_missing: bool = False
    episodes: int = Field(3, ge=1, le=1000)
    horizon: int = Field(48, ge=1)
    min_train_points: int = Field(216, ge=2)

    def check_data(self) -> None:
        for source in self.data:
            require_target(source, self._columns, series_target)
        self.read()

    def read(self) -> dict[str, Dataset]:
        series: dict[str, Dataset] = {}
        for number, source in enumerate(self.data, start=1):
            name = Path(source).stem if isinstance(source, str) else "series"
            values = read_series(source, self._columns)
            if len(values.y) < self.min_train_points + self.horizon:
                needs = f"min_train_points ({self.min_train_points}) plus horizon ({self.horizon})"
                raise BadInput(Problem(f"has {len(values.y)} values, but an episode needs {needs}", name))
            require_varying_target(values, name)
            series[f"{name}-{number}" if name in series else name] = values
        return series

    @property
    def _columns(self) -> ColumnChoice:
        return ColumnChoice(x=self.x, y=self.y, drop_missing=self.drop_missing)


class BlackBoxOptions(EpisodeOptions):
    episodes: int = Field(2, ge=1, le=1000)
    # Also run Bayesian optimisation with the kernel, and let its regret count in a search.
    regret: bool = True


BUILT_IN_TASKS: dict[str, type[TaskOptions]] = {
    "dataset": DatasetOptions,
    "forecast": ForecastOptions,
    "black-box": BlackBoxOptions,
}


def check_built_in(task: str, options: Mapping[str, Any]) -> None:
    """Raises BadInput for bad options or data. A plug-in's are checked in a runner."""
    if task not in BUILT_IN_TASKS:
        return
    if "data" in BUILT_IN_TASKS[task].model_fields and "data" not in options:
        raise BadInput(
            f'the task {task} needs data: give --data FILE, or "data" in the config or the options'
        )
    parse(BUILT_IN_TASKS[task], dict(options), f"the options of the task {task}").check_data()
