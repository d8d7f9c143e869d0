"""The acting and the judging role that an eval config stands for."""

from collections.abc import Iterator, Mapping
from typing import Any

from dispatch import Preflight, RoleOrigin, digest
from workers.evaluation.config.sections import EvalConfig, shown_path
from workers.evaluation.suite import Suite


def pipeline_role(config: EvalConfig) -> dict[str, Any]:
    """The definition of the role that runs `agent.name`."""
    agent = config.agent
    settings = {
        "agent": config.code_reference(agent.name or ""),
        "params": agent.params,
        "base": str(config.base),
        "timeout_min": agent.timeout_min,
        "model": config.model,
        "backends": config.backends,
        # An answer that was cut off is still judged, and counted as such.
        "keep_unfinished": True,
    }
    if any(each.judge.get("workdir") is True for each in config.by_judge().values()):
        settings["keep_workdir"] = True
    if config.data.harbor:
        container = config.container
        settings |= {
            "task_env": container.env,
            "network": container.network,
            "adapter_code": container.adapter_code,
        }
    worker = "harbor-trial" if config.data.harbor else "pipeline"
    limits = {"concurrency": agent.concurrency, **_shared_by_arms(config)}
    return {"adapter": worker, "config": settings, "limits": limits}


def _shared_by_arms(config: EvalConfig) -> dict[str, str]:
    """Each arm has a role of its own, so only a limit with a name holds for them together."""
    if not config.settings:
        return {}
    return {"name": f"{config.file.name:.100} {digest([str(config.file), config.agent.concurrency])[:6]}"}


def add_acting_role(check: Preflight, name: str, config: EvalConfig, more_keys: Mapping[str, Any]) -> None:
    agent = config.agent
    if not agent.role:
        check.add_role(name, {**more_keys, **pipeline_role(config)}, origin=agent_origin(config))
        return
    changes = dict(more_keys)
    if "env" in changes:
        changes["env"] = [*mapped_role(check, agent.role).get("env", ()), *changes["env"]]
    limits = mapped_role(check, agent.role).get("limits")
    # A named limit is shared with other roles, so a default of ours has no place in it.
    has_own_limit = isinstance(limits, dict) and (limits.get("concurrency") or limits.get("name"))
    if "concurrency" in agent.model_fields_set or not has_own_limit:
        changes["limits"] = {"concurrency": agent.concurrency}
    if config.settings and not (isinstance(limits, dict) and limits.get("name")):
        changes["limits"] = changes.get("limits", {}) | _shared_by_arms(config)
    if agent.timeout_min:
        changes["config"] = {"deadline_ms": max(round(agent.timeout_min * 60_000), 1)}
    if mapped_worker(check, name, like=agent.role) == "pipeline":
        changes.setdefault("config", {})["keep_unfinished"] = True
    check.add_role(name, changes, like=agent.role, origin=agent_origin(config))
    # No card has the user's role itself, but the run's replay map must define it too.
    check.use_role(agent.role)


def add_judging_role(check: Preflight, name: str, config: EvalConfig) -> None:
    """For a judge that is not a role of the user's own."""
    check.add_role(name, _judge_role(config), origin=origin_in(config, "judge", judge=""))


def acting_settings(check: Preflight, role: str, config: EvalConfig) -> dict[str, Any]:
    """The config that the acting role will have, with the runtime map's changes."""
    definition = mapped_role(check, config.agent.role) if config.agent.role else pipeline_role(config)
    return _settings_with_changes(definition, mapped_role(check, role))


def judging_settings(check: Preflight, role: str, config: EvalConfig) -> dict[str, Any]:
    """The config that the judging role will have, with the runtime map's changes."""
    definition = mapped_role(check, role) if config.judge.get("role") else _judge_role(config)
    return _settings_with_changes(definition, mapped_role(check, role))


def judges_with_settings(
    check: Preflight, suite: Suite, config: EvalConfig
) -> Iterator[tuple[EvalConfig, dict[str, Any]]]:
    """For each judge: the config in which it is `judge`, and the config that its role will have."""
    for role, each in zip(suite.judging_roles, config.by_judge().values(), strict=True):
        yield each, judging_settings(check, role, each)


def mapped_role(check: Preflight, role: str) -> Mapping[str, Any]:
    """What the runtime map says of a role, which may be nothing."""
    roles = check.map_section("roles")
    general, own = roles.get(role.partition("@")[0], {}), roles.get(role, {})
    definition: dict[str, Any] = general | own
    if isinstance(general.get("config"), dict) and isinstance(own.get("config"), dict):
        definition["config"] = general["config"] | own["config"]
    return definition


def mapped_worker(check: Preflight, role: str, like: str | None = None) -> str | None:
    """As the runtime map names it. None for the roles that we define, and for a worker in the user's own code."""
    worker: str | None = mapped_role(check, role).get("adapter")
    return worker or mapped_role(check, like or "").get("adapter")


def origin_in(config: EvalConfig, key: str, **renamed: str) -> RoleOrigin:
    """Has a role's problems reported at this key of the config, where the user can correct them."""
    return RoleOrigin(shown_path(config.file), config.written_key(key), renamed)


def agent_origin(config: EvalConfig) -> RoleOrigin:
    return origin_in(config, "agent", agent="name")


def _judge_role(config: EvalConfig) -> dict[str, Any]:
    settings = {key: value for key, value in config.judge.items() if value is not None}
    settings.pop("score_range", None)
    if config.data.harbor:
        return {"adapter": "harbor-reward", "config": settings}
    path = settings.pop("path", None)
    name = settings.pop("name", "score")
    settings.pop("role", None)
    role_keys = {"sandbox": settings.pop("sandbox")} if "sandbox" in settings else {}
    judge = path or name
    if path and ":" not in path:
        judge = f"{path}:{name}"
    settings["judge"] = config.code_reference(judge)
    settings["base"] = str(config.base)
    if judge == "rubric":
        settings = {"model": config.judges_model, "backends": config.backends} | settings
    return {"adapter": "judge", "config": settings, **role_keys}


def _settings_with_changes(definition: Mapping[str, Any], mapped: Mapping[str, Any]) -> dict[str, Any]:
    own = definition.get("config")
    if not isinstance(own, dict):
        own = {}
    changes = mapped.get("config")
    # A replay's map repeats the recorded config, which its fixtures then stand in for.
    if not isinstance(changes, dict) or "mock_evidence_dir" in changes:
        return own
    has_another_worker = mapped.get("adapter") not in (None, definition.get("adapter"))
    return changes if has_another_worker else own | changes
