"""Reads an eval config, applies its overrides, and checks the keys that depend on each other."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem
from dispatch.files import read_document
from workers.evaluation.config.overrides import apply_override
from workers.evaluation.config.sections import AgentSection, EvalConfig, PipelineSection, shown_path
from workers.pipelines.agents.registry import REGISTERED

# The keys of `judge` that say which judge it is.
_JUDGE_KEYS = ("path", "name", "role")
_HARBOR_JUDGE_KEYS = ("reward", "score_range", "pass_score")


def load_config(file: str | Path, overrides: Sequence[str] = ()) -> EvalConfig:
    """Raises BadInput."""
    return config_from(read_document(Path(file)), file, overrides)


def config_from(document: Any, file: str | Path, overrides: Sequence[str] = ()) -> EvalConfig:
    """A config as if `file` held it."""
    if not isinstance(document, Mapping):
        message = "is empty" if document is None else "should be an object with data, agent and judge"
        raise BadInput(Problem(message, shown_path(Path(file).absolute())))
    written = deepcopy(dict(document))
    _expand_short_forms(written)
    for override in overrides:
        apply_override(written, override)
        _expand_short_forms(written)
    config = EvalConfig.in_file(written, Path(file))
    if config.pipeline and config.pipeline.model_fields_set:
        if config.agent.name or config.agent.role:
            message = "is the older spelling of agent, and would be ignored beside it. Keep one."
            raise BadInput(config.problem(message, "pipeline"))
        config.agent = _from_older_spelling(config.agent, config.pipeline)
    problems = [*_data_problems(config), *_agent_problems(config)]
    problems += _harbor_problems(config) if config.data.harbor else _judge_problems(config)
    if problems:
        raise BadInput(*problems)
    _check_score_range(config)
    return config


def _expand_short_forms(written: dict[str, Any]) -> None:
    """`agent: react` and `judge: exact` are short for sections with a name."""
    for section in ("agent", "judge"):
        if isinstance(written.get(section), str):
            written[section] = {"name": written[section]}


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
