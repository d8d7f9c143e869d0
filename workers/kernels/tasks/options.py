"""The options of the built-in tasks. They are apart from the tasks so that a submit can check them without SciPy."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat

from dispatch import BadInput, Problem, parse
from workers.kernels.datasets import Dataset, parse_dataset, read_dataset
from workers.kernels.policies import NoveltyPolicy


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    novelty: bool = False

    @property
    def novelty_policy(self) -> NoveltyPolicy | None:
        return NoveltyPolicy() if self.novelty else None

    def read(self) -> object:
        """Whatever data the options name."""
        return None


class DatasetOptions(Options):
    # A file, or the object that a JSON file would hold.
    data: Any
    x: Annotated[list[str], BeforeValidator(_as_list)] = []
    y: str | None = None
    noise: Annotated[list[PositiveFloat], BeforeValidator(_as_list)] = []
    ahead: float = Field(0, ge=0)

    def read(self) -> Dataset:
        return _dataset(self.data, self.x, self.y)


class EpisodeOptions(Options):
    split: Literal["train", "validation", "test"] = "train"


class ForecastOptions(EpisodeOptions):
    # One series for each family.
    data: Annotated[list[Any], BeforeValidator(_as_list), Field(min_length=1, max_length=10)]
    y: str | None = None
    episodes: int = Field(3, ge=1, le=1000)
    horizon: int = Field(48, ge=1)
    min_train_points: int = Field(216, ge=2)

    def read(self) -> dict[str, Dataset]:
        series: dict[str, Dataset] = {}
        for number, source in enumerate(self.data, start=1):
            name = Path(source).stem if isinstance(source, str) else "series"
            values = _dataset(source, [], self.y, series=True)
            if len(values.y) < self.min_train_points + self.horizon:
                needs = f"min_train_points ({self.min_train_points}) plus horizon ({self.horizon})"
                raise BadInput(Problem(f"has {len(values.y)} values, but an episode needs {needs}", name))
            series[f"{name}-{number}" if name in series else name] = values
        return series


class BlackBoxOptions(EpisodeOptions):
    episodes: int = Field(2, ge=1, le=1000)
    # Also run Bayesian optimisation with the kernel, and let its regret count in a search.
    regret: bool = True


BUILT_IN: dict[str, type[Options]] = {
    "dataset": DatasetOptions,
    "forecast": ForecastOptions,
    "black-box": BlackBoxOptions,
}


def check_built_in(task: str, options: Mapping[str, Any]) -> None:
    """Raises BadInput for bad options or data. A plug-in's are checked in a runner."""
    if task not in BUILT_IN:
        return
    if "data" in BUILT_IN[task].model_fields and "data" not in options:
        raise BadInput(
            f'the task {task} needs data: give --data FILE, or "data" in the config or the options'
        )
    data = parse(BUILT_IN[task], dict(options), f"the options of the task {task}").read()
    for each in data.values() if isinstance(data, dict) else [data]:
        if isinstance(each, Dataset) and each.is_target_unclear:
            raise BadInput(
                'no column is named "y", so say which is the target with --y or the option y,'
                f" as in --y {shlex.quote(each.y_name)}"
            )


def _dataset(source: Any, x: list[str], y: str | None, *, series: bool = False) -> Dataset:
    if isinstance(source, str | Path):
        return read_dataset(Path(source), x, y, series=series)
    return parse_dataset(source, "data")
