"""Reads an eval config, applies its overrides, and checks the keys that depend on each other."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem
from dispatch.files import ROW_FORMATS, format_of, read_document, wrong_kind
from workers.evaluation.config.matrix import Settings, arms_of, matrix_problems
from workers.evaluation.config.overrides import apply_override, set_key
from workers.evaluation.config.sections import AgentSection, EvalConfig, PipelineSection, shown_path
from workers.pipelines.agents.registry import REGISTERED

# The keys of `judge` that say which judge it is.
_JUDGE_KEYS = ("path", "name", "role")
_HARBOR_JUDGE_KEYS = ("reward", "score_range", "pass_score")


def load_config(file: str | Path, overrides: Sequence[str] = ()) -> EvalConfig:
    """For a matrix, that of its first arm. Raises BadInput."""
    return config_from(_read(Path(file)), file, overrides)


def config_from(document: Any, file: str | Path, overrides: Sequence[str] = ()) -> EvalConfig:
    """A config as if `file` held it."""
    return next(iter(_arms_in(document, Path(file), overrides, None).values()))


def load_arms(
    file: str | Path, overrides: Sequence[str] = (), arms: Mapping[str, Settings] | None = None
) -> dict[str, EvalConfig]:
    """The config of each arm, by its name. Without a matrix there is one, whose name is empty. Raises BadInput.

    `arms` take the place of those of the matrix.
    """
    return _arms_in(_read(Path(file)), Path(file), overrides, arms)


def _read(file: Path) -> Any:
    if format_of(file) in ROW_FORMATS:
        message = f"is no eval config. Tasks are named in one, as in data: {{tasks: {file.name}}}"
        raise BadInput(Problem(message, shown_path(file.absolute())))
    return read_document(file)


def _arms_in(
    document: Any, file: Path, overrides: Sequence[str], arms: Mapping[str, Settings] | None
) -> dict[str, EvalConfig]:
    shown = shown_path(file.absolute())
    if not isinstance(document, Mapping):
        message = "is empty" if document is None else "should be an object with data, agent and judge"
        raise BadInput(Problem(message, shown))
    if problem := wrong_kind(document, "eval config"):
        raise BadInput(Problem(problem, shown))
    written = deepcopy(dict(document))
    _expand_short_forms(written)
    for override in overrides:
        apply_override(written, override)
        _expand_short_forms(written)
    matrix = written.get("matrix") or {}
    if problems := [Problem(message, shown, key) for message, key in matrix_problems(matrix, overrides)]:
        raise BadInput(*problems)
    own_arms = arms_of(matrix) if matrix else {"": {}}
    arms = arms or own_arms
    # If each arm's model judged its own answers, their scores could not be compared.
    first_arms = [next(iter(each.values())) for each in (own_arms, arms)]
    models = [written.get("model"), *(_with_settings(written, each).get("model") for each in first_arms)]
    judges_model = next(filter(None, models), None)
    return {name: _config(written, file, settings, judges_model) for name, settings in arms.items()}


def _with_settings(written: dict[str, Any], settings: Settings) -> dict[str, Any]:
    changed = deepcopy(written)
    # A section is set before the keys within it.
    for key in sorted(settings, key=lambda key: key.count(".")):
        value = deepcopy(settings[key])
        is_agents_name = key == "agent" and isinstance(value, str)
        set_key(changed, "agent.name" if is_agents_name else key, value)
        _expand_short_forms(changed)
    return changed


def _config(written: dict[str, Any], file: Path, settings: Settings, judges_model: Any) -> EvalConfig:
    config = EvalConfig.in_file(_with_settings(written, settings), file, settings, judges_model)
    if config.pipeline and config.pipeline.model_fields_set:
        if config.agent.name or config.agent.role:
            message = "is the older spelling of agent, and would be ignored beside it. Keep one."
            raise BadInput(config.problem(message, "pipeline"))
        config.agent = _from_older_spelling(config.agent, config.pipeline)
    if config.judges:
        config = _with_first_judge(config)
    problems = [*_data_problems(config), *_agent_problems(config)]
    judged = [config.with_judge(name) for name in config.judges] or [config]
    for each in judged:
        problems += _harbor_problems(each) if config.data.harbor else _judge_problems(each)
    if problems:
        raise BadInput(*dict.fromkeys(problems))
    for each in judged:
        _check_score_range(each)
    return config


def _with_first_judge(config: EvalConfig) -> EvalConfig:
    first = next(iter(config.judges))
    if config.judge:
        message = f"cannot go with judges. Name one of those, as in judges.{first}."
        raise BadInput(config.problem(message, "judge"))
    for name in config.judges:
        if not re.fullmatch(r"\w[\w-]{0,39}", name):
            message = f'"{name}" cannot name a judge: use up to 40 letters, digits, dashes and underscores'
            raise BadInput(config.problem(message, "judges"))
    return config.with_judge(first)


def _expand_short_forms(written: dict[str, Any]) -> None:
    """`agent: react` and `judge: exact` are short for sections with a name. So is each of `judges`."""
    places = [(written, "agent"), (written, "judge")]
    if isinstance(judges := written.get("judges"), dict):
        places += [(judges, name) for name in judges]
    for section, key in places:
        if isinstance(section.get(key), str):
            section[key] = {"name": section[key]}


def _from_older_spelling(agent: AgentSection, older: PipelineSection) -> AgentSection:
    settings = agent.model_dump(exclude_unset=True) | older.model_dump(exclude_unset=True, exclude={"run"})
    settings["name"] = older.run or older.name
    settings["params"] = agent.params | older.params
    return AgentSection(**settings)


def _data_problems(config: EvalConfig) -> Iterator[Problem]:
    data = config.data
    if data.tasks and data.harbor:
        yield config.problem("has both tasks and harbor. Keep one.", "data")
    elif not (data.tasks or data.harbor):
        yield config.problem("is required: a file of rows. Or give data.harbor.", "data.tasks")
    elif data.tasks and config.container.model_fields_set:
        yield config.problem("is only for Harbor tasks, which data.harbor names", "container")
    if data.split and config.split_files:
        files = " and ".join(f"data.{name}" for name in config.split_files)
        yield config.problem(f"draws the splits, so it cannot go with {files}. Keep one.", "data.split")


def _harbor_problems(config: EvalConfig) -> Iterator[Problem]:
    if config.agent.role:
        yield config.problem("cannot work in a task's container. Give agent.name.", "agent.role")
    if config.data.question_fields:
        yield config.problem(
            "is not for Harbor tasks, which are told apart by their files", "data.question_fields"
        )
    if config.judge.keys() - set(_HARBOR_JUDGE_KEYS):
        message = f"takes only {', '.join(_HARBOR_JUDGE_KEYS)} for a Harbor task: its verifier is the judge"
        yield config.problem(message, "judge")


def _agent_problems(config: EvalConfig) -> Iterator[Problem]:
    agent = config.agent
    if agent.name and agent.role:
        yield config.problem("has both a name and a role. Keep one.", "agent")
    elif not (agent.name or agent.role):
        message = f"is required: {', '.join(REGISTERED)} or file.py:function. Or give agent.role."
        yield config.problem(message, "agent.name")
    if agent.name and agent.fields:
        yield config.problem("is only for agent.role. A named agent gets the whole row.", "agent.fields")


def _judge_problems(config: EvalConfig) -> Iterator[Problem]:
    judge = config.judge
    given = {key for key, value in judge.items() if value is not None}
    if "role" in given and given - {"role", "score_range"}:
        yield config.problem("takes no other key but score_range beside role", "judge")
    elif not any(judge.get(key) for key in _JUDGE_KEYS):
        message = "needs the path of a .py file, the name of a built-in judge such as exact, or a role"
        yield config.problem(message, "judge")
    for key in _JUDGE_KEYS:
        if not isinstance(judge.get(key), str | None):
            yield config.problem("should be text", f"judge.{key}")
    if "on_fail" in given:
        message = "is for a judge in a workflow. In an evaluation, a low score fails nothing."
        yield config.problem(message, "judge.on_fail")


def _check_score_range(config: EvalConfig) -> None:
    written = config.judge.get("score_range")
    if written is None:
        return
    if not _is_range(written):
        message = "should be the lowest and the highest score, as in [1, 5]"
        raise BadInput(config.problem(message, "judge.score_range"))
    if config.has_built_in_judge and config.score_range != (0, 1):
        message = "is for a judge of your own. A built-in judge scores from 0 to 1."
        raise BadInput(config.problem(message, "judge.score_range"))


def _is_range(written: Any) -> bool:
    match written:
        case [int() | float() as lowest, int() | float() as highest]:
            return -math.inf < lowest < highest < math.inf
    return False
