"""The `pipeline` worker: one run of an acting agent on one task."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict

from dispatch import (
    BadInput,
    Card,
    CodeFailed,
    CodeRef,
    Completed,
    Config,
    Context,
    DispatchError,
    Failed,
    NodeCheck,
    NodePath,
    Outcome,
    Preflight,
    RunnerFunction,
    SandboxNeeds,
    ShippedPath,
    Worker,
    base_environment,
)
from workers.base.workdirs import keep_workdir
from workers.llm import ModelConfig, model_problems
from workers.llm.backends import names_an_endpoint
from workers.llm.resolution import preload_where_called
from workers.pipelines.adapters import check_adapter
from workers.pipelines.agents.agent_check import PreparedAgent
from workers.pipelines.agents.preflight import preflight_agent
from workers.pipelines.agents.prompt_checks import AgentPrompts
from workers.pipelines.agents.registry import REGISTERED, RegisteredAgent, registered_agent
from workers.pipelines.faults import failure, fault_of_runner
from workers.pipelines.in_runner import ActReply, ActRequest, AgentRequest
from workers.pipelines.outputs import LOG_ARTIFACT, LOGS_FOLDER, AgentRunRecord, as_text, run_record
from workers.pipelines.prompt_adapters import with_adapters_prompt
from workers.pipelines.settings import PARAMS_REFUSED, Minutes, built_in_or_code, unapplied_params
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


class PipelineConfig(Config):
    model_config = ConfigDict(extra="forbid")

    agent: Annotated[CodeRef, built_in_or_code("agent", REGISTERED)]
    params: dict[str, Any] = {}
    # Where paths in `params` start. By default, the folder of the role's file.
    base: NodePath | None = None
    # For cards that are not handed a folder of that name.
    adapter: ShippedPath | None = None
    # Files and folders that the agent's snapshot leaves out.
    exclude: list[NodePath] = []
    timeout_min: Minutes | None = None
    # Whether a run that was cut off, refused or stopped by a limit completes, so that a judge can score it.
    keep_unfinished: bool = False
    # Whether the folder in which the agent worked becomes an artifact, for a judge with `workdir`.
    keep_workdir: bool = False
    model: Any = None
    backends: dict[str, Any] = {}


class PipelineWorker(Worker[PipelineConfig]):
    config_type = PipelineConfig
    lookup_keys = ("backends",)
    queue = "pipelines"
    preload = ("workers.pipelines.in_runner",)

    @property
    def sandboxed_by_default(self) -> bool:
        agent = self._registered_agent
        return agent is not None and agent.runs_commands

    def sandbox_needs(self) -> SandboxNeeds:
        agent = self._registered_agent
        if agent is None:
            return SandboxNeeds()
        needs = agent.sandbox_needs(self.config.params, self.environment)
        if agent.runs_commands:
            # The config's whole folder may have been shipped, only so that the paths in the params lead somewhere.
            prepared = self._prepare(self.config.params)
            needs.hide.append(self._base)
            needs.read += [*prepared.files, *prepared.code]
        return needs

    def sandbox_models(self, card: Context) -> list[Any]:
        model = _model_in(self._params_for(card, None))
        return [model] if model else []

    def preflight(self, check: Preflight) -> None:
        config = self.config
        config.base = self._base
        config.backends = {**check.map_section("backends"), **config.backends}
        if config.adapter:
            check_adapter(config.adapter)
        prepared = self._prepare(config.params)
        config.params = prepared.params
        self.paid = prepared.paid
        if config.adapter and (problem := self._untested_params(config.adapter, config.params, {})):
            check.problem(problem, "adapter")
        for card in check.cards:
            self._check_prompts(check, card)
        if agent := self._registered_agent:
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
        if model and self.role.sandbox and self._registered_agent and not problems:
            # The key stays outside the sandbox, so the agent could not look for it.
            problems = model_problems(ModelConfig.model_validate(model), self.environment)
        for problem in problems:
            check.problem(f"the agent {self._name} cannot be used: {problem}")

    def plan(self, card: Context) -> Any:
        return {
            "agent": self._name,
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
            params, adapter = self._params_and_adapter(card)
            task = self._task_for(card, folders, params)
        except BadInput as error:
            # Params that do not fit say nothing about the agent, so this must not be scored as its error.
            return Failed(PARAMS_REFUSED, str(error), cost_usd=0.0)
        reply = self._run_agent(card, params, task, adapter)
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

    # At submit

    def _check_prompts(self, check: Preflight, card: Card) -> None:
        """The names of a stage's inputs are known at submit, though not their values, nor a row's fields."""
        prompts = self._prompts(self.config.params)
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
        may_lack_base = bool(folders) and self._base not in folders
        # A user's agent may read anything beside its config.
        if may_lack_base or self._registered_agent is None:
            check.ship(self._base, code=True)

    # For each card

    def _params_and_adapter(self, card: Context) -> tuple[dict[str, Any], Path | None]:
        """As the agent gets them. Raises BadInput."""
        adapter = self._private_adapter(card)
        params = self._params_for(card, adapter)
        prompts = self._prompts(params) if adapter else None
        return with_adapters_prompt(prompts, params, adapter) if prompts and adapter else (params, adapter)

    def _private_adapter(self, card: Context) -> Path | None:
        """A copy that goes away with the call, so that nothing a run writes there reaches another."""
        if "adapter" in card.folders:
            return card.folder("adapter")
        if self.config.adapter:
            return card.fetch(card.save(self.config.adapter))
        return None

    def _params_for(self, card: Context, adapter: Path | None) -> dict[str, Any]:
        """The role's params with the card's changes, as a refinement makes them. Raises BadInput."""
        params = self.config.params
        changes = param_changes(card)
        if changes:
            params = self._prepare(params | changes).params
        if adapter and (problem := self._untested_params(adapter, params, changes)):
            raise BadInput(problem)
        return params

    def _task_for(self, card: Context, folders: dict[str, str], params: dict[str, Any]) -> dict[str, Any]:
        """Raises BadInput if the agent's prompts do not fit it."""
        prompts = self._prompts(params)
        if prompts is None:
            return agent_task(card, folders)
        task = agent_task(card, folders, prompts.template)
        if problems := prompts.problems(task):
            raise BadInput(f"params.{problems[0]}")
        return task

    def _run_agent(
        self, card: Context, params: dict[str, Any], task: dict[str, Any], adapter: Path | None
    ) -> ActReply:
        agent = self._registered_agent
        request: ActRequest = {
            **self._agent_request(params),
            "is_fully_metered": agent is not None and agent.is_fully_metered,
            "task": task,
            "adapter": str(adapter) if adapter else None,
            "workdir": str(card.workdir),
        }
        minutes = self.config.timeout_min
        started = time.monotonic()
        try:
            return _act(card, request, timeout=minutes * 60 if minutes else None)
        except CodeFailed as error:
            return {
                "fault": fault_of_runner(card, error),
                "run": run_record(wall_s=time.monotonic() - started),
            }

    # For both

    @property
    def _name(self) -> str:
        return Path(self.config.agent).name

    @property
    def _base(self) -> Path:
        return self.path(self.config.base or ".")

    @property
    def _registered_agent(self) -> type[RegisteredAgent[Any]] | None:
        return registered_agent(self.config.agent)

    def _prepare(self, params: dict[str, Any]) -> PreparedAgent:
        config = self.config
        return preflight_agent(
            config.agent,
            params,
            self._base,
            default_model=config.model,
            backends=config.backends,
            environment=self.environment,
        )

    def _untested_params(self, adapter: Path, params: dict[str, Any], changes: dict[str, Any]) -> str | None:
        """A refinement's finalist records the params that it was tested with. With others it is another agent."""
        differing = {
            key: value for key, value in unapplied_params(adapter, params).items() if key not in changes
        }
        if not differing:
            return None
        # A model or a path may be the same one, written in another way.
        with suppress(BadInput):
            if self._prepare(params | differing).params == params:
                return None
        shown = json.dumps(differing, ensure_ascii=False)
        return (
            f"the adapter was tested with other params: {shown}. Set them in the role's params, or take them"
            " from the refinement, as in inputs: {agent_params: STAGE.output.params}."
        )

    def _prompts(self, params: dict[str, Any]) -> AgentPrompts | None:
        """None for an agent of the user's own."""
        agent = self._registered_agent
        return AgentPrompts.of(agent, params, self._base) if agent else None

    def _agent_request(self, params: dict[str, Any]) -> AgentRequest:
        agent = self._registered_agent
        return {
            # The runner may use another Python, which does not see the node's entry points.
            "code": f"{agent.__module__}:{agent.__name__}" if agent else self.config.agent,
            "is_registered": agent is not None,
            "params": params,
            "base": str(self._base),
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
