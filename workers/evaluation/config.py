"""The eval config: hermit's run.yaml, in which the keys that only training needs are optional."""

import json
import math
import os
import shlex
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PrivateAttr

from dispatch import BadInput, Problem, parse
from dispatch.files import parse_yaml, read_document
from workers.pipelines.settings import Minutes, Retries, Section, expanded_path

# A config that hermit reads too may hold these, but nothing here reads them.
_OF_TRAINING = (
    "data.shuffle",
    "data.shuffle_seed",
    "data.step_size",
    "evolver_access",
    "llm",
    "trainer.budget",
    "trainer.epochs",
)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot hold a NUL character")
    return text


PathText = Annotated[str, AfterValidator(_without_nul)]


class DataSection(Section):
    tasks: PathText = Field(min_length=1)
    train: PathText | None = None
    val: PathText | None = None
    test: PathText | None = None
    # For an agent that gets the whole row: the fields that make two rows the same task.
    question_fields: list[str] | None = Field(None, min_length=1)
    step_size: int = 8
    shuffle: bool = True
    shuffle_seed: int = 0


class AgentSection(Section):
    # A built-in agent, "file.py:name" or "module:name".
    name: PathText | None = None
    concurrency: int = Field(4, ge=1, le=1_000_000)
    timeout_min: Minutes | None = None
    params: dict[str, Any] = {}
    # Instead of `name`: a role of the runtime map, and the fields of a task that it may see.
    role: str | None = None
    fields: list[str] | Literal["all"] = []


class PipelineSection(AgentSection):
    """The older spelling of `agent`."""

    run: PathText | None = None


class EvalSection(Retries):
    repeats: int = Field(1, ge=1, le=1_000_000)


class SandboxSection(Section):
    enabled: bool = True
    profiles: dict[str, dict[str, Any] | None] = {}
    enforce: Any = None
    network: Any = None
    allow: Any = None
    read: Any = None
    packages: Any = None
    env: Any = None
    audit: Any = None

    @property
    def agent_profile(self) -> dict[str, Any]:
        """As in hermit, an evaluation takes the rollouts' profile unless it has its own."""
        own = self.profiles.get("eval")
        return (self.profiles.get("rollout") or {}) if own is None else own


class TrainerSection(Section):
    run_name: str | None = Field(None, pattern=r"^[A-Za-z0-9][\w.-]{0,80}$")
    output_dir: PathText = "runs"
    tree_dir: PathText | None = None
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
    judge: dict[str, Any]
    eval: EvalSection = EvalSection()
    task_info: PathText | None = None
    model: Any = None
    backends: dict[str, Any] = {}
    sandbox: SandboxSection = SandboxSection()
    refine: dict[str, Any] | None = None

    template: PathText | None = None
    start_from: PathText | None = None
    llm: Any = None
    evolver: dict[str, Any] = {}
    evolver_access: Any = None
    trainer: TrainerSection = TrainerSection()

    _file: Path = PrivateAttr()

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
    def split_files(self) -> dict[str, Path]:
        written = {"train": self.data.train, "val": self.data.val, "test": self.data.test}
        return {name: self.path(file) for name, file in written.items() if file}

    @property
    def judge_file(self) -> Path | None:
        """The source of the user's own judge, however it is named."""
        path = self.judge.get("path")
        source = (path or self.judge.get("name") or "").rpartition(":")[0] or path
        return self.code_file(source or "")

    @property
    def has_built_in_judge(self) -> bool:
        return not (self.judge.get("path") or self.judge.get("role") or ":" in self.judge["name"])

    @property
    def judge_takes_default_model(self) -> bool:
        return self.judge.get("name") == "rubric" and not self.judge.get("model")

    @property
    def score_range(self) -> tuple[float, float] | None:
        """The judge's lowest and highest score, if they are declared."""
        if written := self.judge.get("score_range"):
            return float(written[0]), float(written[1])
        return (0.0, 1.0) if self.has_built_in_judge else None

    @property
    def data_files(self) -> list[Path]:
        """The tasks and the splits, which hold the answers. For one that is a link, also the file that it leads to."""
        files = [self.path(self.data.tasks), *self.split_files.values()]
        links = [file for file in files if file.is_symlink()]
        return files + [self.path(os.path.relpath(link.resolve(), self.base.resolve())) for link in links]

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
        if self.evolver.get("name") and self.template:
            by_hermit = f"{self.evolver['name']}-{Path(self.template).name.partition('@')[0]}"
            return self.trainer.run_name or by_hermit.replace("/", "-")
        return self.trainer.run_name or self._file.stem

    @property
    def asks_for_sandbox(self) -> bool:
        """hermit sandboxes by default, so a config written for it asks without saying so."""
        is_on = self.sandbox.enabled and self.sandbox.agent_profile.get("enabled") is not False
        return is_on and bool("sandbox" in self.model_fields_set or self.evolver)

    @property
    def demands_sandbox(self) -> bool:
        """Whether it says itself that the agent must be confined. `best_effort` allows running without."""
        sandbox = self.sandbox
        is_written = bool(sandbox.model_fields_set - {"profiles"} or sandbox.agent_profile)
        return self.asks_for_sandbox and is_written and sandbox.enforce != "best_effort"

    def problem(self, message: str, key: str) -> Problem:
        return Problem(message, shown_path(self._file), key)


def load_config(file: str | Path, overrides: Sequence[str] = ()) -> EvalConfig:
    """Each override is "key.sub=value", with the value in YAML. Raises BadInput."""
    return config_from(read_document(Path(file)), file, overrides)


def config_from(document: Any, file: str | Path, overrides: Sequence[str] = ()) -> EvalConfig:
    """A config as if `file` held it."""
    label = shown_path(Path(file).absolute())
    if not isinstance(document, Mapping):
        message = "is empty" if document is None else "should be an object with data, agent and judge"
        raise BadInput(Problem(message, label))
    written = deepcopy(dict(document))
    for override in overrides:
        _spell_out(written)
        _apply(written, override)
    _spell_out(written)
    config = parse(EvalConfig, written, label)
    config._file = Path(os.path.normpath(Path(file).absolute()))
    if config.pipeline and config.pipeline.model_fields_set:
        if config.agent.name or config.agent.role:
            message = "is the older spelling of agent, and would be ignored beside it. Keep one."
            raise BadInput(config.problem(message, "pipeline"))
        config.agent = _from_older_spelling(config.agent, config.pipeline)
    if problems := _problems(config):
        raise BadInput(*problems)
    return config


def refuse_idle_overrides(overrides: Sequence[str], ignored: Sequence[str] = ()) -> None:
    """For a command line: an override that a later one undoes, or of a key that the command does not read."""
    keys = [override.partition("=")[0].strip() for override in overrides]
    for position, key in enumerate(keys):
        if any(f"{key}.".startswith(f"{later}.") for later in keys[position + 1 :]):
            raise BadInput(f"{key} is given twice, and the later value would replace the first")
        if any(f"{key}.".startswith(f"{section}.") for section in (*ignored, *_OF_TRAINING)):
            raise BadInput(f"{key} would have no effect on this command")


def overrides_for(params: Mapping[str, Any]) -> str:
    """As they are typed in a shell."""
    return shlex.join(
        f"agent.params.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in params.items()
    )


def shown_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _spell_out(written: dict[str, Any]) -> None:
    """`agent: react` and `judge: exact` are short for sections with a name."""
    for section in ("agent", "judge"):
        if isinstance(written.get(section), str):
            written[section] = {"name": written[section]}


def _apply(written: dict[str, Any], override: str) -> None:
    key, equals, value = override.partition("=")
    *sections, last = parts = key.strip().split(".")
    if not equals or not all(parts):
        raise BadInput(f'"{override}" should look like key.sub=value')
    for section in sections:
        if written.get(section) is None:
            written[section] = {}
        written = written[section]
        if not isinstance(written, dict):
            raise BadInput(f'{key}: "{section}" is not a section')
    written[last] = parse_yaml(value, key)


def _from_older_spelling(agent: AgentSection, older: PipelineSection) -> AgentSection:
    settings = agent.model_dump(exclude_unset=True) | older.model_dump(exclude_unset=True, exclude={"run"})
    return AgentSection(**settings | {"name": older.run or older.name, "params": agent.params | older.params})


def _problems(config: EvalConfig) -> list[Problem]:
    agent, judge, problems = config.agent, config.judge, []
    if agent.name and agent.role:
        problems.append(config.problem("has both a name and a role. Keep one.", "agent"))
    elif not (agent.name or agent.role):
        message = "is required: react, codex, claude-code or file.py:function. Or give agent.role."
        problems.append(config.problem(message, "agent.name"))
    if agent.name and agent.fields:
        message = "is only for agent.role. A named agent gets the whole row."
        problems.append(config.problem(message, "agent.fields"))
    written = {key for key, value in judge.items() if value is not None}
    if "role" in written and written - {"role", "score_range"}:
        problems.append(config.problem("takes no other key but score_range beside role", "judge"))
    elif not any(judge.get(key) for key in ("path", "name", "role")):
        message = "needs the path of a .py file, the name of a built-in judge such as exact, or a role"
        problems.append(config.problem(message, "judge"))
    problems += [
        config.problem("should be text", f"judge.{key}")
        for key in ("path", "name", "role")
        if not isinstance(judge.get(key), str | None)
    ]
    if "on_fail" in written:
        message = "is for a judge in a workflow. In an evaluation, a low score fails nothing."
        problems.append(config.problem(message, "judge.on_fail"))
    if "score_range" in written and not problems:
        problems += _range_problems(config)
    return problems


def _range_problems(config: EvalConfig) -> list[Problem]:
    match config.judge["score_range"]:
        case [int() | float() as lowest, int() | float() as highest] if (
            -math.inf < lowest < highest < math.inf
        ):
            if not config.has_built_in_judge or (lowest, highest) == (0, 1):
                return []
            message = "is for a judge of your own. A built-in judge scores from 0 to 1."
        case _:
            message = "should be the lowest and the highest score, as in [1, 5]"
    return [config.problem(message, "judge.score_range")]
