"""A `pipeline` role's config, and the params, the adapter and the task that it gives its agent."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict

from dispatch import (
    BadInput,
    CodeRef,
    Config,
    Context,
    NodePath,
    ShippedPath,
)
from workers.pipelines.agents.agent_check import PreparedAgent
from workers.pipelines.agents.preflight import preflight_agent
from workers.pipelines.agents.prompt_checks import AgentPrompts
from workers.pipelines.agents.registry import REGISTERED, RegisteredAgent, registered_agent
from workers.pipelines.prompt_adapters import with_adapters_prompt
from workers.pipelines.settings import Minutes, built_in_or_code, unapplied_params
from workers.pipelines.stage_tasks import agent_task, param_changes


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


@dataclass(frozen=True)
class ConfiguredAgent:
    config: PipelineConfig
    # Where paths in the params start, on this machine.
    base: Path
    environment: Mapping[str, str]

    @property
    def name(self) -> str:
        return Path(self.config.agent).name

    @property
    def registered(self) -> type[RegisteredAgent[Any]] | None:
        return registered_agent(self.config.agent)

    def prepare(self, params: dict[str, Any]) -> PreparedAgent:
        config = self.config
        return preflight_agent(
            config.agent,
            params,
            self.base,
            default_model=config.model,
            backends=config.backends,
            environment=self.environment,
        )

    def untested_params(self, adapter: Path, params: dict[str, Any], changes: dict[str, Any]) -> str | None:
        """A refinement's finalist records the params that it was tested with. With others it is another agent."""
        differing = {
            key: value for key, value in unapplied_params(adapter, params).items() if key not in changes
        }
        if not differing:
            return None
        # A model or a path may be the same one, written in another way.
        with suppress(BadInput):
            if self.prepare(params | differing).params == params:
                return None
        shown = json.dumps(differing, ensure_ascii=False)
        return (
            f"the adapter was tested with other params: {shown}. Set them in the role's params, or take them"
            " from the refinement, as in inputs: {agent_params: STAGE.output.params}."
        )

    def prompts(self, params: dict[str, Any]) -> AgentPrompts | None:
        """None for an agent of the user's own."""
        agent = self.registered
        return AgentPrompts.of(agent, params, self.base) if agent else None

    def params_for(self, card: Context, adapter: Path | None) -> dict[str, Any]:
        """The role's params with the card's changes, as a refinement makes them. Raises BadInput."""
        params = self.config.params
        changes = param_changes(card)
        if changes:
            params = self.prepare(params | changes).params
        if adapter and (problem := self.untested_params(adapter, params, changes)):
            raise BadInput(problem)
        return params

    def params_and_adapter(self, card: Context) -> tuple[dict[str, Any], Path | None]:
        """As the agent gets them. Raises BadInput."""
        adapter = self._private_adapter(card)
        params = self.params_for(card, adapter)
        prompts = self.prompts(params) if adapter else None
        return with_adapters_prompt(prompts, params, adapter) if prompts and adapter else (params, adapter)

    def _private_adapter(self, card: Context) -> Path | None:
        """A copy that goes away with the call, so that nothing a run writes there reaches another."""
        if "adapter" in card.folders:
            return card.folder("adapter")
        if self.config.adapter:
            return card.fetch(card.save(self.config.adapter))
        return None

    def task_for(self, card: Context, folders: dict[str, str], params: dict[str, Any]) -> dict[str, Any]:
        """Raises BadInput if the agent's prompts do not fit it."""
        prompts = self.prompts(params)
        if prompts is None:
            return agent_task(card, folders)
        task = agent_task(card, folders, prompts.template)
        if problems := prompts.problems(task):
            raise BadInput(f"params.{problems[0]}")
        return task
