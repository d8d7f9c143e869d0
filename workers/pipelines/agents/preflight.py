"""Checks any agent's params at submit, and prepares them to work on any node."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dispatch import BadInput
from dispatch.files import missing_file, read_text
from workers.llm import ModelConfig, resolve_model
from workers.llm.backends import names_an_endpoint
from workers.llm.resolution import key_variables
from workers.pipelines.agents import prompts
from workers.pipelines.agents.agent_check import AgentCheck, PreparedAgent
from workers.pipelines.agents.registry import RegisteredAgent, registered_agent

# Params of a user's agent that never name a file for it to read.
_NOT_INPUTS = ("model", "logs", "workspaces")


def preflight_agent(
    name: str,
    params: Mapping[str, Any],
    base: Path,
    *,
    default_model: Any = None,
    backends: Mapping[str, Any] | None = None,
    environment: Mapping[str, str] = os.environ,
) -> PreparedAgent:
    """None of the user's code runs here. Raises BadInput with all the problems."""
    agent = registered_agent(name)
    check = AgentCheck(PreparedAgent(dict(params)), base)
    reference = params.get("model") or default_model
    if reference:
        check.prepared.params["model"] = reference
        # Anything else, such as the bare id "sonnet" or an object of the user's design, is for the agent to read.
        if (agent and agent.needs_endpoint) or names_an_endpoint(reference, backends, environment):
            _resolve_model(check, backends, environment, keeps_unknown_keys=agent is None)
    try:
        if agent:
            _check_registered(agent, check)
        else:
            _ship_named_files(check)
    except BadInput as error:
        check.problems += error.problems
    if check.problems:
        raise BadInput(*check.problems)
    return check.prepared


def message_setting(name: str) -> str:
    """The param that holds the template of an agent's first message."""
    agent = registered_agent(name) or RegisteredAgent
    return agent.message_setting


def _resolve_model(
    check: AgentCheck,
    backends: Mapping[str, Any] | None,
    environment: Mapping[str, str],
    *,
    keeps_unknown_keys: bool,
) -> None:
    reference = check.prepared.params["model"]
    unknown = {}
    if keeps_unknown_keys and isinstance(reference, Mapping):
        # A user's agent may read keys that mean nothing to us.
        known_keys = {*ModelConfig.model_fields, "timeout"}
        unknown = {key: value for key, value in reference.items() if key not in known_keys}
        reference = {key: value for key, value in reference.items() if key in known_keys}
    try:
        check.model = resolve_model(reference, backends, environment)
    except BadInput as error:
        check.problems += error.problems
        return
    check.prepared.params["model"] = check.model.as_params() | unknown
    check.prepared.secrets += key_variables(check.model)


def _check_registered(agent: type[RegisteredAgent[Any]], check: AgentCheck) -> None:
    params = check.prepared.params
    settings = agent.settings_type.from_written(params)
    # Where a setting is text, a number such as 3.10 has been read as it was typed. Stored as a number, it would be 3.1.
    for key in settings.model_fields_set - {"model"}:
        value = getattr(settings, key)
        if isinstance(value, str | list | dict):
            params[key] = value
    if agent.system_setting:
        _ship_prompt_file(check, agent.system_setting)
    _ship_prompt_file(check, agent.message_setting)
    agent.preflight(settings, check)


def _ship_prompt_file(check: AgentCheck, key: str) -> None:
    try:
        file = prompts.file_named(check.prepared.params.get(key) or "", check.base)
    except BadInput as error:
        check.problem(str(error), key)
        return
    if file:
        # This refuses a file that is not text.
        read_text(file)
        check.prepared.params[key] = check.ship(str(file), key)


def _ship_named_files(check: AgentCheck) -> None:
    """We do not know what the params of a user's agent mean, so any text that names a file is taken for its path."""
    for key, value in check.prepared.params.items():
        if key not in _NOT_INPUTS:
            for text in _texts_in(value):
                _ship_if_path(check, key, text)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from _texts_in(part)
    elif isinstance(value, str):
        yield value


def _ship_if_path(check: AgentCheck, key: str, text: str) -> None:
    # An absolute path is looked up on the node.
    if not text.strip() or os.path.isabs(text):  # noqa: PTH117
        return
    path = Path(os.path.normpath(check.base / text))
    # Unlike pathlib, os.path takes any text, such as one that is too long for a name.
    exists = os.path.exists(path)  # noqa: PTH110
    if path.is_relative_to(check.base):
        if exists and path != check.base:
            check.prepared.files_beside.append(path)
    elif exists:
        check.prepared.files.append(path)
    elif re.fullmatch(r"\.\./\S+", text):
        check.problem(f"{text}: {missing_file(path)}", key)
