"""What can be found out about an agent before it runs: at submit, and on each node."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem, looks_secret, parse
from dispatch.files import as_typed, missing_file, read_text
from workers.llm import ModelConfig, resolve_model
from workers.llm.backends import names_an_endpoint
from workers.llm.models import preloads_of as model_preloads
from workers.llm.resolving import CLI_LOGINS, key_variables, settings_no_cli_takes
from workers.pipelines.agents import BUILT_IN, prompts
from workers.pipelines.agents.settings import VARIABLE, AgentSettings, CliSettings, ReactSettings

_PLACE = "agent.params"
_NEEDED_API = {"codex": "responses", "claude": "messages"}
# Params of a user's agent that never name a file for it to read.
_NOT_INPUTS = ("model", "logs", "workspaces")


@dataclass
class PreparedAgent:
    # For the agent's constructor on any node: models are resolved, and paths are relative to the config.
    params: dict[str, Any]
    # To be shipped; `code` with the folder around it.
    files: list[Path] = field(default_factory=list)
    code: list[Path] = field(default_factory=list)
    # Files and folders in the config's folder that params name. They travel with it even if git ignores them.
    files_beside: list[Path] = field(default_factory=list)
    # Names of variables whose values are to be scrubbed.
    secrets: list[str] = field(default_factory=list)
    # Names of the variables that `params.env` reads.
    variables: list[str] = field(default_factory=list)
    paid: bool = True


def preflight_agent(
    name: str,
    params: Mapping[str, Any],
    base: Path,
    *,
    default_model: Any = None,
    backends: Mapping[str, Any] | None = None,
    environment: Mapping[str, str] = os.environ,
) -> PreparedAgent:
    """Check any agent's params, running none of the user's code. Raises BadInput with all the problems."""
    check = _Check(PreparedAgent(dict(params)), base)
    reference = params.get("model") or default_model
    model, own_keys = None, {}
    # A bare id, such as "sonnet", is for the agent to make sense of. So is an object of its own design.
    if reference and (name == "react" or names_an_endpoint(reference, backends, environment)):
        if name not in BUILT_IN and isinstance(reference, Mapping):
            # The user's agent may read keys that mean nothing to us.
            own_keys = {
                key: reference[key] for key in reference.keys() - {*ModelConfig.model_fields, "timeout"}
            }
            reference = {key: reference[key] for key in reference.keys() - own_keys.keys()}
        try:
            model = resolve_model(reference, backends, environment)
        except BadInput as error:
            check.problems += error.problems
    if reference:
        check.prepared.params["model"] = model.as_params() | own_keys if model else reference
    if model:
        check.prepared.secrets += key_variables(model)
    try:
        if name == "react":
            check.react(model)
        elif name in BUILT_IN:
            check.cli(name, model)
        else:
            check.own_agent()
    except BadInput as error:
        check.problems += error.problems
    if check.problems:
        raise BadInput(*check.problems)
    return check.prepared


def message_setting(agent: str) -> str:
    """The param that holds the template of a built-in agent's first message."""
    return "user" if agent == "react" else "prompt"


def preloads_of(name: str, params: Mapping[str, Any]) -> list[str]:
    """Modules that a runner of this agent will import. `params` are prepared ones."""
    if name not in BUILT_IN:
        return []
    own = BUILT_IN[name].partition(":")[0]
    return [own, *model_preloads(ModelConfig.model_validate(params["model"]))] if name == "react" else [own]


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(part)


@dataclass
class _Check:
    prepared: PreparedAgent
    base: Path
    problems: list[Problem] = field(default_factory=list)

    def react(self, model: ModelConfig | None) -> None:
        settings = parse(ReactSettings, self.prepared.params, _PLACE)
        self._keep_as_typed(settings)
        self._prompt_file("prompt", settings.prompt)
        self._prompt_file("user", settings.user)
        if not settings.model:
            self._problem("model", 'is required, as in "openai/gpt-5-mini"')
        self.prepared.paid = not (model and model.is_free)
        if model and model.provider in CLI_LOGINS:
            for key in settings.model_dump(include={"max_tokens", "temperature", "top_p"}, exclude_none=True):
                self._problem(key, f"cannot be passed to {model.provider}. Remove it.")
        if settings.tools and settings.tools.endswith(".py"):
            self.prepared.params["tools"] = self._ship("tools", settings.tools, self.prepared.code)
        elif settings.tools:
            package = self.base / settings.tools.partition(".")[0]
            if package.is_dir() or package.with_suffix(".py").is_file():
                self.prepared.code.append(self.base)

    def cli(self, name: str, model: ModelConfig | None) -> None:
        typed = {
            key: as_typed(value) for key, value in self.prepared.params.items() if key in ("args", "env")
        }
        settings = parse(CliSettings, self.prepared.params | typed, _PLACE)
        self._keep_as_typed(settings)
        self._prompt_file("prompt", settings.prompt)
        kind = (settings.backend if name == "cli" else name).removesuffix("-code")
        others = {"claude_permission_mode" if kind == "codex" else "codex_sandbox", "backend"}
        # The agent "cli" may be given the settings of both, for its `backend` to choose between.
        if name != "cli":
            for key in sorted(others & settings.model_fields_set):
                self._problem(key, f"is not a setting of {name}")
        if settings.files:
            self.prepared.params["files"] = [
                self._ship("files", each, self.prepared.files) for each in settings.files
            ]
        names = [Path(each).name for each in settings.files]
        if repeated := [each for each in names if names.count(each) > 1]:
            self._problem("files", f'two of them would be copied to "{repeated[0]}"')
        if model:
            self._endpoint(model, _NEEDED_API[kind])
            self.prepared.paid = not model.model_copy(update={"price": settings.price or model.price}).is_free
        elif not isinstance(settings.model, str | None):
            self._problem(
                "model", 'should be a model\'s id, "backend/model", or an object with model and base_url'
            )
        else:
            self.prepared.secrets += CLI_LOGINS["codex" if kind == "codex" else "claude-code"]
        for variable, value in settings.env.items():
            named = VARIABLE.findall(str(value))
            self.prepared.variables += named
            if looks_secret(variable) and value:
                self.prepared.secrets += named
                if not named:
                    self._problem(
                        f"env.{variable}",
                        'would be stored with the run. Write "$NAME", and set NAME on the node.',
                    )

    def own_agent(self) -> None:
        """Its params are its own, so all that we know of a path among them is that something is there."""
        for key, value in self.prepared.params.items():
            if key not in _NOT_INPUTS:
                for text in _texts_in(value):
                    self._ship_if_path(key, text)

    def _ship_if_path(self, key: str, text: str) -> None:
        # An absolute path is looked up on the node.
        if not text.strip() or os.path.isabs(text):  # noqa: PTH117
            return
        path = Path(os.path.normpath(self.base / text))
        if path.is_relative_to(self.base):
            if path != self.base and os.path.exists(path):  # noqa: PTH110
                self.prepared.files_beside.append(path)
        elif os.path.exists(path):  # noqa: PTH110
            self.prepared.files.append(path)
        elif re.fullmatch(r"\.\./\S+", text):
            self._problem(key, f"{text}: {missing_file(path)}")

    def _keep_as_typed(self, settings: AgentSettings) -> None:
        """A number where text is wanted, such as 3.10, forgets how it was typed when it is stored."""
        for key in settings.model_fields_set:
            value = getattr(settings, key)
            if isinstance(value, str | list | dict) and key != "model":
                self.prepared.params[key] = value

    def _endpoint(self, model: ModelConfig, api: str) -> None:
        for key in settings_no_cli_takes(model):
            self._problem(f"model.{key}", "cannot be passed to a CLI. Use its own settings, in args or env.")
        if not model.base_url and model.provider != ("openai" if api == "responses" else "anthropic"):
            self._problem("model", f"needs the base_url of a server with the {api} API")
        elif model.apis is not None and api not in model.apis:
            served = ", ".join(model.apis)
            self._problem(
                "model",
                f'this agent needs the {api} API, and the "apis" of {model.backend or model.base_url} are: {served}',
            )

    def _prompt_file(self, key: str, setting: str | None) -> None:
        try:
            file = prompts.file_named(setting or "", self.base)
        except BadInput as error:
            self._problem(key, str(error))
            return
        if file:
            read_text(file)
            self.prepared.params[key] = self._ship(key, str(file), self.prepared.files)

    def _ship(self, key: str, written: str, shipped: list[Path]) -> str:
        path = Path(os.path.normpath(self.base / Path(written).expanduser()))
        if not path.exists():
            self._problem(key, f"{written}: {missing_file(path)}")
        shipped.append(path)
        return os.path.relpath(path, self.base)

    def _problem(self, key: str, message: str) -> None:
        self.problems.append(Problem(message, place=f"{_PLACE}.{key}"))
