"""The eval config: hermit's run.yaml, in which the keys that only training needs are optional."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, WrapValidator, model_validator

from dispatch import Problem, parse
from workers.evaluation.config.sandbox import SandboxSection
from workers.pipelines.settings import Minutes, Retries, Section, expanded_path


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot hold a NUL character")
    return text


TextWithoutNul = Annotated[str, AfterValidator(_without_nul)]


class SplitSection(Section):
    """Each split's share of the tasks."""

    train: float = Field(0, ge=0, le=1)
    val: float = Field(0, ge=0, le=1)
    test: float = Field(0, ge=0, le=1)
    seed: int = 0
    # Rows that agree in these fields land in the same split. By default, those that ask the same question do.
    by: list[str] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _covers_all_tasks(self) -> Self:
        total = sum(self.shares.values())
        if not math.isclose(total, 1, abs_tol=0.011):
            raise ValueError(f"the shares of train, val and test should add up to 1, not {total:g}")
        return self

    @property
    def shares(self) -> dict[str, float]:
        written = {"train": self.train, "val": self.val, "test": self.test}
        return {name: share for name, share in written.items() if share}


class DataSection(Section):
    # One of the two: a file of rows, or a folder of Harbor tasks.
    tasks: TextWithoutNul | None = Field(None, min_length=1)
    harbor: TextWithoutNul | None = Field(None, min_length=1)
    train: TextWithoutNul | None = None
    val: TextWithoutNul | None = None
    test: TextWithoutNul | None = None
    # Instead of those three files of ids.
    split: SplitSection | None = None
    # An expression over a task's fields. Only the tasks for which it holds are used.
    filter: str | None = Field(None, min_length=1)
    # For an agent that gets the whole row: the fields that make two rows the same task.
    question_fields: list[str] | None = Field(None, min_length=1)
    step_size: int = 8
    shuffle: bool = True
    shuffle_seed: int = 0


class AgentSection(Section):
    # A built-in agent, "file.py:name" or "module:name".
    name: TextWithoutNul | None = None
    concurrency: int = Field(4, ge=1, le=1_000_000)
    timeout_min: Minutes | None = None
    params: dict[str, Any] = {}
    # Instead of `name`: a role of the runtime map, and the fields of a task that it may see.
    role: str | None = None
    fields: list[str] | Literal["all"] = []


class PipelineSection(AgentSection):
    """The older spelling of `agent`."""

    run: TextWithoutNul | None = None


class EvalSection(Retries):
    repeats: int = Field(1, ge=1, le=1_000_000)
    pass_at: list[Annotated[int, Field(ge=1)]] = Field([], max_length=100)
    # A field of the tasks.
    group_by: str | None = Field(None, min_length=1)


def _switch_or_section(written: Any, _: object) -> bool | SandboxSection | None:
    """A union would report each fault once for every one of its members."""
    return written if isinstance(written, bool | None) else SandboxSection.model_validate(written)


class ContainerSection(Section):
    """For Harbor tasks."""

    # The node's variables that a task may refer to.
    env: list[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]] = []
    # For the tasks that may use the network.
    network: Literal["default", "host"] = "default"
    # Whether an adapter's code may run, which it does on the node. Unless this is written, not if a model proposes it.
    adapter_code: bool = True


class TrainerSection(Section):
    run_name: str | None = Field(None, pattern=r"^[A-Za-z0-9][\w.-]{0,80}$")
    output_dir: TextWithoutNul = "runs"
    tree_dir: TextWithoutNul | None = None
    epochs: Any = None
    allow_early_stop: Any = None
    resume_mode: Any = None
    save_freq: Any = None
    budget: Any = None
    call_timeout_min: Any = None


class EvalConfig(Section):
    data: DataSection
    agent: AgentSection = AgentSection()
    pipeline: PipelineSection | None = None
    # {path, name}, {role}, or a built-in judge's name and settings. The judge worker checks all but score_range.
    judge: dict[str, Any] = {}
    # Several of those, by name. Once the config is loaded, `judge` is the first.
    judges: dict[str, dict[str, Any]] = {}
    # For keys of this config, the values to try.
    matrix: dict[str, list[Any]] = {}
    eval: EvalSection = EvalSection()
    task_info: TextWithoutNul | None = None
    model: Any = None
    backends: dict[str, Any] = {}
    sandbox: Annotated[bool | SandboxSection | None, WrapValidator(_switch_or_section)] = None
    container: ContainerSection = ContainerSection()
    refine: dict[str, Any] | None = None

    # The keys of hermit's training. Of these we read only the starting adapter, and where the results go.
    template: TextWithoutNul | None = None
    start_from: TextWithoutNul | None = None
    llm: Any = None
    evolver: dict[str, Any] = {}
    evolver_access: Any = None
    trainer: TrainerSection = TrainerSection()

    _file: Path = PrivateAttr()
    _settings: dict[str, Any] = PrivateAttr()
    _judges_model: Any = PrivateAttr()
    # Where the user wrote `judge`.
    _judge_key: str = PrivateAttr("judge")

    @classmethod
    def in_file(
        cls, written: dict[str, Any], file: Path, settings: dict[str, Any], judges_model: Any
    ) -> Self:
        """The config that `file` holds, where its relative paths start. Raises BadInput."""
        config = parse(cls, written, shown_path(file.absolute()))
        config._file = Path(os.path.normpath(file.absolute()))
        config._settings = settings
        config._judges_model = judges_model
        return config

    @property
    def settings(self) -> dict[str, Any]:
        """For an arm of a matrix: its values, by their keys."""
        return self._settings

    @property
    def judges_model(self) -> Any:
        """The model of a judge that names none. It is `model`, but the same in every arm."""
        return self._judges_model

    def varies(self, *sections: str) -> bool:
        """Whether it is an arm that sets a key in one of these sections."""
        return any(key.partition(".")[0] in sections for key in self._settings)

    def with_judge(self, name: str) -> Self:
        """As if this one of `judges` were its `judge`."""
        config = self.model_copy(update={"judge": self.judges[name]})
        config._judge_key = f"judges.{name}"
        return config

    def by_judge(self) -> dict[str, Self]:
        """A config for each judge, by the judge's name. The first gives the score."""
        if self.judges:
            return {name: self.with_judge(name) for name in self.judges}
        written = self.judge.get("role") or self.judge.get("path") or self.judge.get("name") or "reward"
        return {Path(written.partition(":")[0]).stem: self}

    @property
    def file(self) -> Path:
        return self._file

    @property
    def base(self) -> Path:
        return self._file.parent

    def path(self, written: str, start: Path | None = None) -> Path:
        """With $VARIABLES and ~ expanded, and relative to `start` or the config's folder."""
        return expanded_path(written, start or self.base)

    @property
    def tasks_path(self) -> Path:
        return self.path(self.data.tasks or self.data.harbor or "")

    @property
    def split_files(self) -> dict[str, Path]:
        written = {"train": self.data.train, "val": self.data.val, "test": self.data.test}
        return {name: self.path(file) for name, file in written.items() if file}

    @property
    def seeded_split(self) -> SplitSection | None:
        split = self.data.split
        return split.model_copy(update={"by": split.by or self.data.question_fields}) if split else None

    @property
    def judge_file(self) -> Path | None:
        """The source of the user's own judge, however it is named."""
        path = self.judge.get("path")
        reference = path or self.judge.get("name") or ""
        source = reference.rpartition(":")[0]
        return self.code_file(source or path or "")

    @property
    def judge_files(self) -> list[Path]:
        return [each.judge_file for each in self.by_judge().values() if each.judge_file]

    @property
    def agent_file(self) -> Path | None:
        """The source of the user's own agent."""
        return self.code_file((self.agent.name or "").rpartition(":")[0])

    @property
    def has_built_in_judge(self) -> bool:
        if self.data.harbor:
            return False
        return not (self.judge.get("path") or self.judge.get("role") or ":" in self.judge["name"])

    @property
    def judge_takes_default_model(self) -> bool:
        judges = self.judges.values() or [self.judge]
        return any(judge.get("name") == "rubric" and not judge.get("model") for judge in judges)

    @property
    def score_range(self) -> tuple[float, float] | None:
        """The judge's lowest and highest score, if they are declared."""
        if written := self.judge.get("score_range"):
            return float(written[0]), float(written[1])
        return (0.0, 1.0) if self.has_built_in_judge else None

    @property
    def data_files(self) -> list[Path]:
        """The tasks and the splits, which hold the answers. For one that is a link, also the file that it leads to."""
        files = [self.tasks_path, *self.split_files.values()]
        links = [file for file in files if file.is_symlink()]
        return files + [self.path(os.path.relpath(link.resolve(), self.base.resolve())) for link in links]

    @property
    def record_folders(self) -> list[Path]:
        """Where earlier runs left their records, which can be huge and hold the answers."""
        folders = [self.path(".logs"), self.path(self.trainer.output_dir)]
        return [folder for folder in folders if not self.base.is_relative_to(folder)]

    def code_reference(self, written: str) -> str:
        """A "file.py:name" with the file's path made absolute. Any other text stays as it is."""
        source, _, name = written.rpartition(":")
        return f"{self.path(source)}:{name}" if Path(source).suffix == ".py" else written

    def code_file(self, source: str) -> Path | None:
        """The file of "file.py", or of a module that lies beside the config."""
        if source.endswith(".py"):
            return self.path(source)
        if not source:
            return None
        module = self.path(source.replace(".", "/"))
        return next((file for file in (module / "__init__.py", Path(f"{module}.py")) if file.is_file()), None)

    @property
    def run_name(self) -> str:
        """As hermit names the run, so that our results lie beside its own."""
        if self.trainer.run_name:
            return self.trainer.run_name
        if self.evolver.get("name") and self.template:
            template = Path(self.template).name.partition("@")[0]
            return f"{self.evolver['name']}-{template}".replace("/", "-")
        return self._file.stem

    def problem(self, message: str, key: str) -> Problem:
        return Problem(message, shown_path(self._file), self.written_key(key))

    def written_key(self, key: str) -> str:
        """Where the user wrote what is now at this key."""
        section, dot, below = key.partition(".")
        if section == "judge":
            key = self._judge_key + dot + below
        return f"matrix.{key}" if key in self._settings else key


def shown_path(path: Path) -> str:
    """Relative to the working folder, if it lies there."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
