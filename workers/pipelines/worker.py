"""The `pipeline` worker: one run of an acting agent on one task."""

import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, WrapValidator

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
    ShippedPath,
    Worker,
    base_environment,
    unknown_name,
)
from workers.pipelines import agents
from workers.pipelines.acting import LOGS
from workers.pipelines.adapters import check_adapter
from workers.pipelines.agents.prompt_checks import AgentPrompts
from workers.pipelines.faults import failure, fault_of_runner
from workers.pipelines.outputs import LOG_ARTIFACT, as_text, run_record
from workers.pipelines.settings import PARAMS_REFUSED, Minutes, unapplied_params
from workers.pipelines.stage_tasks import agent_task

_IN_RUNNER = "workers.pipelines.acting"
_UNFINISHED = {
    "max_tokens": "the model's reply was cut off. Raise max_tokens",
    "refusal": "the model refused to answer. Change the request",
    "max_turns": "the agent had no answer at its last turn. Raise max_turns",
    "max_output_tokens": "the agent had no answer at its limit of tokens. Raise max_output_tokens",
}


def built_in_or_code(kind: str, names: Iterable[str]) -> WrapValidator:
    """For a CodeRef that may also be one of these names."""

    def validate(value: Any, as_code: Callable[[Any], str]) -> str:
        if isinstance(value, str) and ":" not in value:
            if value not in names:
                raise ValueError(
                    f'{unknown_name(kind, value, names)} Your own is named as "file.py:function".'
                )
            return str(value)
        return as_code(value)

    return WrapValidator(validate)


class PipelineConfig(Config):
    model_config = ConfigDict(extra="forbid")

    agent: Annotated[CodeRef, built_in_or_code("agent", agents.BUILT_IN)]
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
    model: Any = None
    backends: dict[str, Any] = {}


class PipelineWorker(Worker[PipelineConfig]):
    config_type = PipelineConfig
    queue = "pipelines"
    preload = (_IN_RUNNER,)

    def preflight(self, check: Preflight) -> None:
        config = self.config
        config.base = base = self.path(config.base or ".")
        config.backends = {**check.map_section("backends"), **config.backends}
        if config.adapter:
            check_adapter(config.adapter)
        prepared = self._prepare(config.params, base)
        config.params, self.paid = prepared.params, prepared.paid
        if config.adapter and (problem := self._params_problem(config.adapter, config.params, {})):
            check.problem(problem, "adapter")
        self.role.traits.preload += agents.preloads_of(config.agent, config.params)
        self.role.env += sorted({*prepared.variables} - {*self.role.env, *base_environment(self.environment)})
        for card in check.cards:
            self._check_prompts(check, card)
        for variable in prepared.secrets:
            check.secret(variable)
        for path in [*prepared.files, *prepared.files_beside]:
            check.ship(path)
        for path in prepared.code:
            check.ship(path, code=True)
        for path in config.exclude:
            check.exclude(path)
        named = [*prepared.files, *prepared.code]
        # The user's agent may read anything beside its config. And a snapshot reaches no higher than its files.
        if config.agent not in agents.BUILT_IN or (named and base not in {path.parent for path in named}):
            check.ship(base, code=True)

    def preflight_node(self, check: NodeCheck) -> None:
        try:
            problems = check.run(f"{_IN_RUNNER}:agent_problems", self._request(self.config.params))
        except DispatchError as error:
            problems = [str(error)]
        for problem in problems:
            check.problem(f"the agent {self._name} cannot be used: {problem}")

    def plan(self, card: Context) -> Any:
        return {
            "agent": self._name,
            "params": self.config.params | card.params.get("agent_params", {}),
            "task": agent_task(card, {name: f"<{name}>" for name in card.folders if name != "adapter"}),
            "has_adapter": "adapter" in card.folders or self.config.adapter is not None,
        }

    def synthesize(self, card: Context) -> Completed:
        answer = f"Synthesized answer for {card.path}: no agent was run."
        return Completed(answer, run_record(output=answer, cost_usd=0.0, wall_s=0.0))

    def submit(self, card: Context) -> Outcome:
        params, workdir = self.config.params, card.workdir
        if changes := card.params.get("agent_params"):
            try:
                params = self._prepare(params | changes, self._base).params
            except BadInput as error:
                return Failed(PARAMS_REFUSED, str(error), cost_usd=0.0)
        folders = {name: str(card.folder(name)) for name in card.folders if name != "adapter"}
        adapter = self._private_adapter(card)
        if adapter and (problem := self._params_problem(Path(adapter), params, changes or {})):
            return Failed(PARAMS_REFUSED, problem, cost_usd=0.0)
        prompts = self._prompts(params)
        task = agent_task(card, folders, prompts.template if prompts else "")
        if prompts and (problems := prompts.problems(task)):
            # A prompt that does not fit its task says nothing of the agent, so it must not be scored.
            return Failed(PARAMS_REFUSED, f"params.{problems[0]}", cost_usd=0.0)
        request = self._request(params) | {
            "task": task,
            "adapter": adapter,
            "workdir": str(workdir),
        }
        started, minutes = time.monotonic(), self.config.timeout_min
        try:
            answer = card.run(f"{_IN_RUNNER}:act", request, timeout=minutes and minutes * 60)
        except CodeFailed as error:
            answer = {
                "fault": fault_of_runner(card, error),
                "run": run_record(wall_s=time.monotonic() - started),
            }
        if "fault" in answer:
            self._keep_traces(card, workdir / LOGS)
            return failure(card, answer["fault"], "AGENT_ERROR", answer["run"])
        for name, folder in folders.items():
            card.attach(name, folder)
        run = answer["run"]
        if not self.config.keep_unfinished and (problem := _why_unfinished(run)):
            return Failed("AGENT_ERROR", problem, output=run, cost_usd=answer.get("uncharged_usd"))
        return Completed(as_text(run["output"]), run, cost_usd=answer.get("uncharged_usd"))

    @property
    def _name(self) -> str:
        return Path(self.config.agent).name

    @property
    def _base(self) -> Path:
        return self.path(self.config.base or ".")

    def _prepare(self, params: dict[str, Any], base: Path) -> agents.PreparedAgent:
        config = self.config
        return agents.preflight_agent(
            config.agent,
            params,
            base,
            default_model=config.model,
            backends=config.backends,
            environment=self.environment,
        )

    def _params_problem(self, adapter: Path, params: dict[str, Any], changes: dict[str, Any]) -> str | None:
        """A refinement's finalist records the params that it was tested with. With others it is another agent."""
        differing = {
            key: value for key, value in unapplied_params(adapter, params).items() if key not in changes
        }
        if not differing:
            return None
        # A model or a path may be the same one, written in another way.
        with suppress(BadInput):
            if self._prepare(params | differing, self._base).params == params:
                return None
        shown = json.dumps(differing, ensure_ascii=False)
        return f"the adapter was tested with other params: {shown}. Set them in the role's params."

    def _prompts(self, params: dict[str, Any]) -> AgentPrompts | None:
        """None for an agent of the user's own."""
        agent = self.config.agent
        return AgentPrompts.of(agent, params, self._base) if agent in agents.BUILT_IN else None

    def _check_prompts(self, check: Preflight, card: Card) -> None:
        """The names of a stage's inputs are known at submit, though not their values, nor a row's fields."""
        prompts = self._prompts(self.config.params)
        if not prompts or card.item is not None or "task" in card.inputs:
            return
        for problem in prompts.name_problems(agent_task(card, card.folders, prompts.template)):
            check.problem(f'for the stage "{card.path}": {problem.message}', f"params.{problem.place}")

    def _request(self, params: dict[str, Any]) -> dict[str, Any]:
        return {"agent": self.config.agent, "params": params, "base": str(self._base)}

    def _private_adapter(self, card: Context) -> str | None:
        """A copy that goes away with the call, so that nothing a run writes there reaches another."""
        if "adapter" in card.folders:
            return str(card.folder("adapter"))
        return str(card.fetch(card.save(self.config.adapter))) if self.config.adapter else None

    @staticmethod
    def _keep_traces(card: Context, logs: Path) -> None:
        with suppress(OSError, BadInput):
            if any(logs.iterdir()):
                card.attach(LOG_ARTIFACT, logs)


def _why_unfinished(run: dict[str, Any]) -> str | None:
    """The next stage would take half an answer for a whole one."""
    stopped_by = run["extra"].get("stopped_by") if isinstance(run["extra"], dict) else None
    cause = _UNFINISHED.get(str(stopped_by))
    return cause and f"{cause}, or set keep_unfinished in the role's config to pass on what there is."
