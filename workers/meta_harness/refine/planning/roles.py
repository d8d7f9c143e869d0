"""At submit: the roles and files that a refinement needs, and what is kept from its proposer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dispatch import BadInput, Preflight
from workers.evaluation.config.sandbox import SandboxSection
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.preflight import sandboxes
from workers.evaluation.preflight.roles import (
    acting_settings,
    agent_origin,
    mapped_role,
    origin_in,
    pipeline_role,
)
from workers.evaluation.preflight.task_checks import agent_problems
from workers.evaluation.tasks.task_sets import Task
from workers.meta_harness.refine.planning.plan import RefinementPlan, hidden_paths
from workers.meta_harness.refine.planning.settings import RefineSection, problems_at
from workers.pipelines.agents.agent_check import PreparedAgent
from workers.pipelines.agents.preflight import preflight_agent
from workers.pipelines.agents.registry import registered_agent
from workers.pipelines.prompt_adapters import OwnPrompt, own_prompt


def code_reference(config: EvalConfig, written: str, key: str) -> str:
    """With a file's path made absolute. Raises BadInput if it names no function."""
    source, _, name = written.rpartition(":")
    if not source or not name.isidentifier():
        raise BadInput(config.problem(f'"{written}" should look like "file.py:name" or "module:name"', key))
    return config.code_reference(written)


def sandbox_proposed_code(check: Preflight, role: str, config: EvalConfig, section: RefineSection) -> None:
    """A model may propose a tool, which the agent runs. Unconfined, that could read the held-out tasks."""
    model = section.proposer.model
    is_scripted = isinstance(model, dict) and model.get("provider") == "scripted"
    if not (section.proposer.role or model) or is_scripted:
        return
    if config.data.harbor:
        # The agent has to reach the container engine, which no sandbox allows.
        if "adapter_code" not in config.container.model_fields_set:
            config.container = config.container.model_copy(update={"adapter_code": False})
        return
    agent = registered_agent(str(acting_settings(check, role, config).get("agent")))
    has_stricter_default = agent is not None and agent.runs_commands
    if config.sandbox is None and sandboxes.takes_default(check, config) and not has_stricter_default:
        # It hides the node's files, and leaves the agent its network and its variables.
        config.sandbox = SandboxSection(network="open", inherit_env=True)


def agents_prompt(check: Preflight, role: str, config: EvalConfig, plan: RefinementPlan) -> OwnPrompt | None:
    """The prompt to start from, if the agent is built in and no listed variant needs it to stay a param."""
    settings = acting_settings(check, role, config)
    agent = registered_agent(str(settings.get("agent")))
    compares_folders = any(each.adapter and each.adapter.is_dir() for each in plan.variants)
    if agent is None or config.agent.role or plan.adapter or compares_folders:
        return None
    varied = {key for variant in plan.variants for key in variant.params}
    has_only_params = plan.variants and not any(
        each.adapter or each.prompt is not None for each in plan.variants
    )
    if has_only_params or varied & {agent.system_setting, agent.message_setting}:
        return None
    try:
        return own_prompt(agent, settings.get("params", {}), config.base)
    except BadInput:
        # The agent's own check reports a prompt that cannot be read.
        return None


def price_agent(
    check: Preflight, role: str, config: EvalConfig, plan: RefinementPlan, environment: Mapping[str, str]
) -> None:
    """With a stated price, a budget can be kept for an agent that reports no cost. A user's role states its own."""
    if plan.cost_per_trial_usd is not None and not config.agent.role:
        priced = sandboxes.agent_keys(check, config, environment) | pipeline_role(config)
        priced["cost_per_card_usd"] = plan.cost_per_trial_usd
        check.add_role(role, priced, origin=agent_origin(config))


def add_proposer(
    check: Preflight,
    role: str,
    config: EvalConfig,
    section: RefineSection,
    judge_sources: Sequence[Path],
    environment: Mapping[str, str],
) -> None:
    proposer = section.proposer
    source = None
    if proposer.role:
        check.use_role(role)
    elif proposer.function:
        reference = code_reference(config, proposer.function, "refine.proposer.function")
        source = config.code_file(reference.rpartition(":")[0])
        keys = sandboxes.proposer_keys(config, environment)
        _add_proposer_role(check, role, config, keys, function=reference, base=config.base)
    elif proposer.model:
        # A model runs no code here, unless it is a CLI, which has a sandbox by default.
        is_turned_off = sandboxes.proposer_keys(config, environment).get("sandbox") is False
        keys = {"sandbox": False} if is_turned_off else {}
        _add_proposer_role(
            check, role, config, keys, model=_model(config, proposer.model), backends=config.backends
        )
    else:
        # Listed variants need no role.
        return
    hidden = hidden_paths(config, section)
    # A judge's source may hold answers, and a proposer that reads it learns to please it.
    for judge_file in config.judge_files:
        if judge_file == source:
            check.warn(f"the proposer can read the judge, because both are in {judge_file.name}")
        else:
            hidden.append(judge_file)
    own_files = [source] if source else sandboxes.files_of_role(config, mapped_role(check, role))
    hidden += sandboxes.only_the_judges(config, judge_sources, own_files)
    for path in hidden:
        check.exclude(path, role=role)


def _add_proposer_role(
    check: Preflight, role: str, config: EvalConfig, keys: Mapping[str, Any], **settings: object
) -> None:
    origin = origin_in(config, "refine.proposer")
    check.add_role(role, {"adapter": "proposer", "config": settings, **keys}, origin=origin)


def _model(config: EvalConfig, written: object) -> object:
    if written != "default":
        return written
    model = config.model or config.agent.params.get("model")
    if not model:
        raise BadInput(config.problem("model is default, but the config names none", "refine.proposer"))
    return model


def check_variants(
    check: Preflight,
    config: EvalConfig,
    plan: RefinementPlan,
    tasks: Sequence[Task],
    environment: Mapping[str, str],
) -> None:
    """Params that vary are checked as the agent's own are, before the baseline is paid for."""

    def prepared(params: dict[str, Any]) -> PreparedAgent:
        return preflight_agent(
            config.agent.name or "",
            config.agent.params | params,
            config.base,
            default_model=config.model,
            backends=config.backends,
            environment=environment,
        )

    changes = [variant.params for variant in plan.variants if variant.params]
    if not changes:
        return
    if config.agent.role:
        message = (
            "can vary only the adapter, because the agent is a role, whose settings are in the runtime map"
        )
        raise BadInput(config.problem(message, "refine.proposer"))
    usual = prepared({})
    for params in changes:
        try:
            varied = prepared(params)
        except BadInput as error:
            raise BadInput(*problems_at(error, config, "refine.proposer")) from None
        if new := {*varied.files, *varied.code} - {*usual.files, *usual.code}:
            message = (
                f"params cannot bring in another file, such as {min(new).name}. Vary the adapter instead."
            )
            raise BadInput(config.problem(message, "refine.proposer"))
        # Most grids vary numbers, and the rows have been tried with the agent's own prompts.
        varies_text = any(isinstance(value, str) for value in params.values())
        rows = tasks if varies_text else []
        if problems := agent_problems(config, config.agent.name, config.agent.params | params, rows):
            raise BadInput(*(config.problem(each.message, "refine.proposer") for each in problems))
        for variable in varied.secrets:
            check.secret(variable)
