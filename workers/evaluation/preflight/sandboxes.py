"""From an eval config's `sandbox` to the keys of a role."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dispatch import BadInput, Preflight
from workers.evaluation.config.sandbox import Profile, SandboxSection
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.preflight.roles import mapped_role
from workers.evaluation.source_files import code_reached_from
from workers.llm import ModelConfig, resolve_model
from workers.llm.backends import names_an_endpoint
from workers.pipelines.settings import files_named

RoleKeys = dict[str, Any]

_OTHER_SCRIPTS = ("", ".sh", ".bash", ".js", ".mjs", ".ts", ".rb", ".pl")


def section_of(config: EvalConfig) -> SandboxSection | bool | None:
    """hermit sandboxes by default, so a config that was written for it asks without saying so."""
    if config.sandbox is None and config.evolver:
        return SandboxSection()
    return config.sandbox


def takes_default(check: Preflight, config: EvalConfig) -> bool:
    """False for a role of the runtime map that says it itself, or whose work no sandbox can hold."""
    if not config.agent.role:
        return True
    role = mapped_role(check, config.agent.role)
    return "sandbox" not in role and role.get("adapter") in ("command", "function", "pipeline")


def agent_keys(check: Preflight, config: EvalConfig, environment: Mapping[str, str]) -> RoleKeys:
    """Nothing, if the config leaves it to the agent."""
    if config.sandbox is None and not takes_default(check, config):
        return {}
    section = section_of(config)
    role_has_settings = isinstance(mapped_role(check, config.agent.role or "").get("sandbox"), dict)
    if section is None or (section is True and role_has_settings):
        return {}
    if not isinstance(section, SandboxSection):
        return {"sandbox": section}
    profile = section.agent_profile(has_learner=bool(config.evolver))
    if profile.enabled and role_has_settings:
        message = f'would replace the sandbox of the role "{config.agent.role}". Keep one of the two.'
        raise BadInput(config.problem(message, "sandbox"))
    return _keys(config, section, profile, environment)


def proposer_keys(config: EvalConfig, environment: Mapping[str, str]) -> RoleKeys:
    """A refinement's proposer stands where hermit has its learner."""
    section = config.sandbox
    if not isinstance(section, SandboxSection):
        return {} if section is None else {"sandbox": section}
    return _keys(config, section, section.learner_profile(), environment)


def hidden_from_agent(
    config: EvalConfig, named: Collection[Path], judge_sources: Iterable[Path]
) -> list[Path]:
    """What a sandboxed agent's snapshot leaves out besides the tasks. `named` are the files in its settings."""
    hidden: list[Path] = []
    if isinstance(section := section_of(config), SandboxSection):
        hidden += map(config.path, section.agent_profile(has_learner=bool(config.evolver)).mask)
    hidden += [judge for judge in config.judge_files if judge.resolve() not in named]
    return hidden + only_the_judges(config, judge_sources, named)


def only_the_judges(config: EvalConfig, judge_sources: Iterable[Path], named: Collection[Path]) -> list[Path]:
    """Those of the judge's modules that the code among the `named` files does not lead to."""
    if has_other_scripts(config, named):
        return []
    needed = code_reached_from(named, config.base)
    return [file for file in judge_sources if file.resolve() not in needed]


def has_other_scripts(config: EvalConfig, named: Iterable[Path]) -> bool:
    """What a script in another language starts or reads cannot be told."""
    return any(file.suffix in _OTHER_SCRIPTS and file.is_relative_to(config.base.resolve()) for file in named)


def files_of_role(config: EvalConfig, definition: Mapping[str, Any]) -> set[Path]:
    """The files that a role's definition names, as paths or as code."""
    settings = definition.get("config")
    settings = settings if isinstance(settings, Mapping) else {}
    code = [definition.get("module"), *map(settings.get, ("agent", "function", "judge"))]
    named = files_named(settings, config.base)
    files = {file.resolve() for file in named if os.path.isfile(file)}  # noqa: PTH113 - a setting may be any text
    return files | files_of_code(config, code)


def files_of_code(config: EvalConfig, references: Iterable[Any]) -> set[Path]:
    """The files that those of these values name which are "file.py:name" or "module:name"."""
    files = set()
    for reference in references:
        if isinstance(reference, str):
            source = reference.rpartition(":")[0]
            # A path in a runtime map remembers the folder of the file that held it.
            start = getattr(reference, "base", None)
            files.add(config.path(source, start) if source.endswith(".py") else config.code_file(source))
    return {file.resolve() for file in files if file}


def _keys(
    config: EvalConfig,
    section: SandboxSection,
    profile: Profile,
    environment: Mapping[str, str],
) -> RoleKeys:
    if not profile.enabled:
        return {"sandbox": False}

    def paths(written: list[str]) -> list[str]:
        return [str(config.path(each)) for each in written]

    # They are left out of the snapshot, but may also lie in a folder that is shown.
    records = filter(Path.exists, config.record_folders)
    answers = [*config.data_files, *records, *config.judge_files]
    hosts = [] if profile.network == "none" else [each for host in profile.allow for each in _addresses(host)]
    models = _models(config, environment)
    # As in hermit, code that has a client of its own can always reach the config's model.
    hosts += [model.base_url for model in models if model.base_url]
    is_open = profile.network in ("open", "host")
    sandbox = {
        "network": "host" if is_open else "none",
        "allow": [] if is_open else hosts,
        "read": paths(profile.read),
        "write": paths(profile.write),
        "hide": [*paths(profile.mask), *map(str, answers)] if profile.read or profile.write else [],
        "inherit_env": section.inherit_env or profile.env is None,
        "memory_mb": section.memory_mb,
        "models": [model.as_params() for model in models],
        "required": section.enforce == "required",
    }
    # hermit passes on those that are set, while a role's `env` must all be.
    names = [name for name in profile.env or () if environment.get(name)]
    return {"sandbox": sandbox, "env": names} if names else {"sandbox": sandbox}


def _addresses(host: str) -> list[str]:
    return [host] if ":" in host else [f"{host}:443", f"{host}:80"]


def _models(config: EvalConfig, environment: Mapping[str, str]) -> list[ModelConfig]:
    reference = config.agent.params.get("model") or config.model
    # What is wrong with the model is reported for the agent.
    with suppress(BadInput):
        if names_an_endpoint(reference, config.backends, environment):
            return [resolve_model(reference, config.backends, environment)]
    return []
