"""Agents that a config names, as in `agent: react`. Each is a class with an entry point in "dispatch.agents"."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

from dispatch import BadInput, SandboxNeeds, extension_names, load_extension, parse
from workers.pipelines.agents.agent_check import PARAMS_PLACE, AgentCheck
from workers.pipelines.agents.base import Agent

_GROUP = "dispatch.agents"
# The names of all registered agents: ours, and those of any other installed package.
REGISTERED = tuple(extension_names(_GROUP))


def _not_an_object(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("should be text. YAML takes braces for an object, so put it in quotes.")
    return value


# A template, as text or as the name of a file.
Prompt = Annotated[str | None, BeforeValidator(_not_an_object)]


class AgentSettings(BaseModel):
    """The params that every registered agent takes. An agent's own settings add to them."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    model: Any = None
    prompt: Prompt = None
    logs: str | None = None

    @classmethod
    def from_written(cls, params: Mapping[str, Any]) -> Self:
        """Raises BadInput, also for a key that is no setting."""
        return parse(cls, params, PARAMS_PLACE)


SettingsT = TypeVar("SettingsT", bound=AgentSettings)


class RegisteredAgent(Agent, Generic[SettingsT]):
    """States what an agent takes and needs, so that it can be checked before anything is paid for.

    The class is imported at submit and in nodes, but it is instantiated only in runners.

    Attributes:
        settings_type: The model of its params, which it reads as `self.settings`. Any other param is refused.
        message_setting, system_setting: The settings that hold the template of its first message and, if it has
            one, its system prompt. Submit tries them on every task, and ships a file that they name. The agent
            fills them in itself.
        needs_endpoint: False if it can make sense of a bare model id such as "sonnet", which reaches it unresolved.
        is_fully_metered: True if all that it pays goes through `workers.llm`. A failed run without a charge then
            counts as free.
        runs_commands: True if its model picks commands to run. It then gets a sandbox unless the role says otherwise.
    """

    settings_type: ClassVar[type[AgentSettings]] = AgentSettings
    message_setting: ClassVar[str] = "prompt"
    system_setting: ClassVar[str | None] = None
    needs_endpoint: ClassVar[bool] = False
    is_fully_metered: ClassVar[bool] = False
    runs_commands: ClassVar[bool] = False

    def __init__(
        self, params: Mapping[str, Any] | None = None, base: str | os.PathLike[str] | None = None
    ) -> None:
        """`params` are those that `preflight_agent` has prepared."""
        super().__init__(params, base)
        settings: Any = self.settings_type.model_validate(self.params)
        self.settings: SettingsT = settings

    @classmethod
    def preflight(cls, settings: SettingsT, check: AgentCheck) -> None:
        """At submit: report what is wrong with the settings, and declare the files and keys that they name.

        `check.problem` refuses the run, `check.ship` sends a file with it, and `check.model` is the resolved model.
        `check.prepared` has the `params` to store, `paid`, and the names of the `secrets` and `variables` it reads.
        """

    @classmethod
    def preloads(cls, params: Mapping[str, Any]) -> list[str]:
        """Modules to import before its runners are forked. `params` are prepared ones."""
        return [cls.__module__]

    @classmethod
    def sandbox_needs(cls, params: Mapping[str, Any], environment: Mapping[str, str]) -> SandboxNeeds:
        """On each node: the programs, files, hosts and variables that it needs in a sandbox."""
        return SandboxNeeds()

    @classmethod
    def has_task_tools(cls, params: Mapping[str, Any]) -> bool:
        """Whether its tools can show the model the task, so that its first message need not."""
        return False

    def problems(self) -> list[str]:
        """On each node: what keeps this machine from running it."""
        return []


def registered_agent(name: str) -> type[RegisteredAgent[Any]] | None:
    """None for an agent of the user's own, which a config names by its code. Raises BadInput."""
    if name not in REGISTERED:
        return None
    agent = load_extension(_GROUP, name)
    if not (isinstance(agent, type) and issubclass(agent, RegisteredAgent)):
        raise BadInput(f'the agent "{name}" should be a subclass of workers.pipelines.RegisteredAgent')
    return agent
