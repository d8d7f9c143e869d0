"""The params that every CLI agent takes, and their checks. docs/reference/agents.md explains each."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from dispatch import looks_secret
from dispatch.files import as_typed
from workers.llm.config import Api, ModelConfig, Price
from workers.llm.resolution import settings_no_cli_takes
from workers.pipelines.agents.agent_check import AgentCheck
from workers.pipelines.agents.registry import AgentSettings

# $NAME or ${NAME}, in a value of `env`.
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
# The provider that serves each API at an address that the CLIs know by themselves.
_DEFAULT_PROVIDERS = {"responses": "openai", "messages": "anthropic"}

Words = Annotated[list[str], BeforeValidator(lambda value: [] if value is None else value)]


class CliSettings(AgentSettings):
    # The program, if it is not on the node's PATH under its usual name.
    command: str | None = None
    files: Words = []
    args: Words = []
    env: dict[str, str | bool] = {}
    price: Price | None = None
    timeout_s: float = Field(3600, gt=0)
    workspaces: str = ".logs/workspaces"

    @classmethod
    def from_written(cls, params: Mapping[str, Any]) -> Self:
        # The program must get "no" or "3.10" as it was typed, and not as YAML has read it.
        typed = {key: as_typed(params[key]) for key in ("args", "env") if key in params}
        return super().from_written({**params, **typed})

    def expanded_env(self) -> dict[str, str]:
        return {
            name: os.path.expandvars(value) if isinstance(value, str) else json.dumps(value)
            for name, value in self.env.items()
        }


def check_files(settings: CliSettings, check: AgentCheck) -> None:
    if not settings.files:
        return
    check.prepared.params["files"] = [check.ship(file, "files") for file in settings.files]
    names = [Path(file).name for file in settings.files]
    repeated = [name for name in names if names.count(name) > 1]
    if repeated:
        check.problem(f'two of them would be copied to "{repeated[0]}"', "files")


def check_model(settings: CliSettings, check: AgentCheck, api: Api, login_keys: Sequence[str]) -> None:
    """`api` is the one that the CLI speaks, and `login_keys` are the variables of its own login."""
    if check.model:
        _check_endpoint(check, check.model, api)
        priced = check.model.model_copy(update={"price": settings.price or check.model.price})
        check.prepared.paid = not priced.is_free
    elif isinstance(settings.model, str | None):
        check.prepared.secrets += login_keys
    else:
        check.problem(
            'should be a model\'s id, "backend/model", or an object with model and base_url', "model"
        )


def check_env(settings: CliSettings, check: AgentCheck) -> None:
    for variable, value in settings.env.items():
        read_variables = _VARIABLE.findall(str(value))
        check.prepared.variables += read_variables
        if not (value and looks_secret(variable)):
            continue
        check.prepared.secrets += read_variables
        if not read_variables:
            message = 'would be stored with the run. Write "$NAME", and set NAME on the node.'
            check.problem(message, f"env.{variable}")


def _check_endpoint(check: AgentCheck, model: ModelConfig, api: Api) -> None:
    for key in settings_no_cli_takes(model):
        check.problem("cannot be passed to a CLI. Use its own settings, in args or env.", f"model.{key}")
    if not model.base_url and model.provider != _DEFAULT_PROVIDERS.get(api):
        check.problem(f"needs the base_url of a server with the {api} API", "model")
    elif model.apis is not None and api not in model.apis:
        server = model.backend or model.base_url
        served = ", ".join(model.apis)
        check.problem(f'this agent needs the {api} API, and the "apis" of {server} are: {served}', "model")
