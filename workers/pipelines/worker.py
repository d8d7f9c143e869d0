"""The `pipeline` worker: one run of an acting agent on one task."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from dispatch import (
    BadInput,
    Card,
    CodeFailed,
    Completed,
    Context,
    DispatchError,
    Failed,
    NodeCheck,
    Outcome,
    Preflight,
    RunnerFunction,
    SandboxNeeds,
    Worker,
    base_environment,
)
from workers.base.workdirs import keep_workdir
from workers.llm import ModelConfig, model_problems
from workers.llm.backends import names_an_endpoint
from workers.llm.resolution import preload_where_called
from workers.pipelines.adapters import check_adapter
from workers.pipelines.agents.agent_check import PreparedAgent
from workers.pipelines.configured_agent import ConfiguredAgent, PipelineConfig
from workers.pipelines.faults import failure, fault_of_runner
from workers.pipelines.in_runner import ActReply, ActRequest, AgentRequest
from workers.pipelines.outputs import LOG_ARTIFACT, LOGS_FOLDER, AgentRunRecord, as_text, run_record
from workers.pipelines.settings import PARAMS_REFUSED
from workers.pipelines.stage_tasks import agent_task, param_changes

_agent_problems = RunnerFunction[AgentRequest, list[str]]("workers.pipelines.in_runner:agent_problems")
_act = RunnerFunction[ActRequest, ActReply]("workers.pipelines.in_runner:act")

# What to tell the user for each value of a run's `extra.stopped_by`.
_STOPPED_BY_ADVICE = {
    "max_tokens": "the model's reply was cut off. Raise max_tokens",
    "refusal": "the model refused to answer. Change the request",
    "max_turns": "the agent had no answer at its last turn. Raise max_turns",
    "max_output_tokens": "the agent had no answer at its limit of tokens. Raise max_output_tokens",
}


class PipelineWorker(Worker[PipelineConfig]):
    config_type = PipelineConfig
    lookup_keys = ("backends",)
    queue = "pipelines"
    preload = ("workers.pipelines.in_runner",)

    @property
    def sandboxed_by_default(self) -> bool:
        agent = self._agent.registered
        return agent is not None and agent.runs_commands

    def sandbox_needs(self) -> SandboxNeeds:
        agent = self._agent.registered
        if agent is None:
            return SandboxNeeds()
        needs = agent.sandbox_needs(self.config.params, self.environment)
        if agent.runs_commands:
            # The config's whole folder may have been shipped, only so that the paths in the params lead somewhere.
            prepared = self._agent.prepare(self.config.params)
            needs.hide.append(self._agent.base)
            needs.read += [*prepared.files, *prepared.code]
        return needs

    def sandbox_models(self, card: Context) -> list[Any]:
        model = _model_in(self._agent.params_for(card, None))
        return [model] if model else []

    def preflight(self, check: Preflight) -> None:
        config = self.config
        config.base = self._agent.base
        config.backends = {**check.map_section("backends"), **config.backends}
        if config.adapter:
            check_adapter(config.adapter)
        prepared = self._agent.prepare(config.params)
        config.params = prepared.params
        self.paid = prepared.paid
        if config.adapter and (problem := self._agent.untested_params(config.adapter, config.params, {})):
            check.problem(problem, "adapter")
        for card in check.cards:
            self._check_prompts(check, card)
        if agent := self._agent.registered:
            self.role.traits.preload += agent.preloads(config.params)
        if model := _model_in(config.params):
            preload_where_called(self, ModelConfig.model_validate(model))
        self._declare_variables(check, prepared)
        self._ship_files(check, prepared)

    def preflight_node(self, check: NodeCheck) -> None:
        try:
            problems = _agent_problems(check, self._agent_request(self.config.params))
        except DispatchError as error:
            problems = [str(error)]
        model = _model_in(self.config.params)
        if model and self.role.sandbox and self._agent.registered and not problems:
            # The key stays outside the sandbox, so the agent could not look for it.
            problems = model_problems(ModelConfig.model_validate(model), self.environment)
        for problem in problems:
            check.problem(f"the agent {self._agent.name} cannot be used: {problem}")

    def plan(self, card: Context) -> Any:
        return {
            "agent": self._agent.name,
            "params": self.config.params | param_changes(card),
            "task": agent_task(card, {name: f"<{name}>" for name in card.folders if name != "adapter"}),
            "has_adapter": "adapter" in card.folders or self.config.adapter is not None,
        }

    def synthesize(self, card: Context) -> Completed:
        answer = f"Synthesized answer for {card.path}: no agent was run."
        return Completed(answer, run_record(output=answer, cost_usd=0.0, wall_s=0.0))

    def submit(self, card: Context) -> Outcome:
        folders = {name: str(card.folder(name)) for name in card.folders if name != "adapter"}
        try:
            params, adapter = self._agent.params_and_adapter(card)
            task = self._agent.task_for(card, folders, params)
        except BadInput as error:
            # Params that do not fit say nothing about the agent, so this must not be scored as its error.
            return Failed(PARAMS_REFUSED, str(error), cost_usd=0.0)
        reply = self._run_agent(card, self._act_request(card, params, task, adapter))
        run = reply["run"]
        if "fault" in reply:
            keep_traces(card)
            return failure(card, reply["fault"], "AGENT_ERROR", run)
        cost_usd = reply.get("uncharged_usd")
        try:
            for name, folder in folders.items():
                card.attach(name, folder)
        except BadInput as error:
            return Failed("BAD_INPUT", str(error), output=run, cost_usd=cost_usd)
        if self.config.keep_workdir:
            _keep_agents_folder(card, run)
        problem = None if self.config.keep_unfinished else _why_unfinished(run)
        if problem:
            return Failed("AGENT_ERROR", problem, output=run, cost_usd=cost_usd)
        return Completed(as_text(run["output"]), run, cost_usd=cost_usd)

    def _check_prompts(self, check: Preflight, card: Card) -> None:
        """The names of a stage's inputs are known at submit, though not their values, nor a row's fields."""
        prompts = self._agent.prompts(self.config.params)
        if not prompts or card.item is not None or "task" in card.inputs:
            return
        for problem in prompts.name_problems(agent_task(card, card.folders, prompts.template)):
            check.problem(f'for the stage "{card.path}": {problem.message}', f"params.{problem.place}")

    def _declare_variables(self, check: Preflight, prepared: PreparedAgent) -> None:
        already_given = {*self.role.env, *base_environment(self.environment)}
        self.role.env += sorted(set(prepared.variables) - already_given)
        for variable in prepared.secrets:
            check.secret(variable)

    def _ship_files(self, check: Preflight, prepared: PreparedAgent) -> None:
        for path in [*prepared.files, *prepared.files_beside]:
            check.ship(path)
        for path in prepared.code:
            check.ship(path, code=True)
        for path in self.config.exclude:
            check.exclude(path)
        # A snapshot starts at the folder that its files have in common, which has to include the config's folder
        # for the relative paths in the params to work.
        folders = {path.parent for path in [*prepared.files, *prepared.code]}
        may_lack_base = bool(folders) and self._agent.base not in folders
        # A user's agent may read anything beside its config.
        if may_lack_base or self._agent.registered is None:
            check.ship(self._agent.base, code=True)

    @property
    def _agent(self) -> ConfiguredAgent:
        return ConfiguredAgent(self.config, self.path(self.config.base or "."), self.environment)

    def _act_request(
        self, card: Context, params: dict[str, Any], task: dict[str, Any], adapter: Path | None
    ) -> ActRequest:
        agent = self._agent.registered
        return {
            **self._agent_request(params),
            "is_fully_metered": agent is not None and agent.is_fully_metered,
            "task": task,
            "adapter": str(adapter) if adapter else None,
            "workdir": str(card.workdir),
        }

    def _run_agent(self, card: Context, request: ActRequest) -> ActReply:
        minutes = self.config.timeout_min
        started = time.monotonic()
        try:
            return _act(card, request, timeout=minutes * 60 if minutes else None)
        except CodeFailed as error:
            return {
                "fault": fault_of_runner(card, error),
                "run": run_record(wall_s=time.monotonic() - started),
            }

    def _agent_request(self, params: dict[str, Any]) -> AgentRequest:
        agent = self._agent.registered
        return {
            # The runner may use another Python, which does not see the node's entry points.
            "code": f"{agent.__module__}:{agent.__name__}" if agent else self.config.agent,
            "is_registered": agent is not None,
            "params": params,
            "base": str(self._agent.base),
        }


def _model_in(params: dict[str, Any]) -> dict[str, Any] | None:
    """The model of prepared params, if it is an endpoint. The keys that only a user's agent knows are left out."""
    model = params.get("model")
    if not (isinstance(model, dict) and names_an_endpoint(model)):
        return None
    return {key: value for key, value in model.items() if key in ModelConfig.model_fields or key == "timeout"}


def _keep_agents_folder(card: Context, run: AgentRunRecord) -> None:
    folder = card.workdir
    # A coding CLI works in a folder of its own below the card's.
    workspace = run["extra"].get("workspace") if isinstance(run["extra"], dict) else None
    if isinstance(workspace, str) and folder.resolve() in Path(workspace).resolve().parents:
        folder = Path(workspace)
    if keep_workdir(card, folder):
        run["workdir"] = str(folder)


def keep_traces(card: Context) -> None:
    logs = card.workdir / LOGS_FOLDER
    with suppress(OSError, BadInput):
        if any(logs.iterdir()):
            card.attach(LOG_ARTIFACT, logs)


def _why_unfinished(run: AgentRunRecord) -> str | None:
    """An unfinished run fails its card, or else the next stage would take half an answer for a whole one."""
    stopped_by = run["extra"].get("stopped_by") if isinstance(run["extra"], dict) else None
    advice = _STOPPED_BY_ADVICE.get(str(stopped_by))
    if advice is None:
        return None
    return f"{advice}, or set keep_unfinished in the role's config to pass on what there is."
