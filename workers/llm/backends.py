"""Named endpoints, and the ways in which a config can refer to a model on one."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from dispatch import BadInput, Problem, parse, unknown_name
from dispatch.files import read_document
from workers.llm.config import Api, ModelConfig, Price, Url, Variable

_PROVIDERS_WITH_A_BACKEND = ("openai", "anthropic", "openrouter")
_EVERY_API = ["chat", "responses", "messages"]
_LOCAL = {"key_required": False, "apis": _EVERY_API}
_BUILT_IN: dict[str, dict[str, Any]] = {
    "openai": {"provider": "openai", "base_url": "https://api.openai.com/v1", "apis": ["chat", "responses"]},
    "anthropic": {"base_url": "https://api.anthropic.com/v1", "apis": ["messages"]},
    "openrouter": {"base_url": "https://openrouter.ai/api/v1"},
    "deepseek": {
        "base_url": "https://api.deepseek.com",
        "messages_url": "https://api.deepseek.com/anthropic",
        "apis": _EVERY_API,
        "litellm": "deepseek",
        "takes_schemas": False,
    },
    "fireworks": {
        "base_url": "https://api.fireworks.ai/inference/v1",
        "apis": _EVERY_API,
        "litellm": "fireworks_ai",
    },
    "vllm": {"base_url": "http://127.0.0.1:8000/v1", "litellm": "hosted_vllm", **_LOCAL},
    "sglang": {"base_url": "http://127.0.0.1:30000/v1", **_LOCAL},
    "ollama": {"base_url": "http://127.0.0.1:11434/v1", **_LOCAL},
}


class BackendSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    base_url: Url
    # "openai" for OpenAI's own models, wherever they are served.
    provider: Literal["openai", "openai-compatible"] = "openai-compatible"
    api_key_env: Variable | None = None
    key_required: bool = True
    allow_plain_http: bool = False
    apis: list[Api] = ["chat"]
    takes_schemas: bool = True
    prices: dict[str, Price] = {}
    # Short names for model ids.
    models: dict[str, str] = {}
    extra_body: dict[str, Any] = {}
    messages_url: Url | None = None
    context_window: int | None = Field(None, gt=0)
    litellm: str = "openai"
    developer_role: str = "keep"
    description: str = ""

    @field_validator("apis", mode="before")
    @classmethod
    def _from_words(cls, apis: Any) -> Any:
        return apis.split() if isinstance(apis, str) else apis


def with_backend(
    written: dict[str, Any], backends: Mapping[str, Any] | None, environment: Mapping[str, str]
) -> dict[str, Any]:
    """A model's settings, over those of the backend that it names, if any. Raises BadInput."""
    provider = written.get("provider")
    if written.get("base_url") or (provider and provider not in _PROVIDERS_WITH_A_BACKEND):
        return written
    if provider and not written.get("backend"):
        written = written | {"backend": provider}
    return _on_backend(written, _known_backends(backends, environment), environment)


def names_an_endpoint(
    reference: Any, backends: Mapping[str, Any] | None = None, environment: Mapping[str, str] = os.environ
) -> bool:
    """False for a bare model id such as "sonnet", which only a program with its own provider can use."""
    if isinstance(reference, Mapping):
        if reference.get("backend") or reference.get("base_url") or reference.get("provider"):
            return "model" in reference or "replies" in reference
        reference = reference.get("model")
    if isinstance(reference, str):
        return "/" in reference and reference.partition("/")[0] in _known_backends(backends, environment)
    return isinstance(reference, ModelConfig)


def _on_backend(
    written: dict[str, Any], known: Mapping[str, Any], environment: Mapping[str, str]
) -> dict[str, Any]:
    name, model = _backend_and_model(written, known)
    settings = known[name]
    if moved_to := environment.get(_variable(name, "BASE_URL")):
        settings = _merged(settings, {"base_url": moved_to})
    if "base_url" not in settings:
        raise BadInput(f"backends.{name}: base_url: is required, here or in {_variable(name, 'BASE_URL')}")
    backend = parse(BackendSettings, settings, f"backends.{name}")
    model = backend.models.get(model, model)
    has_only_messages = set(backend.apis) == {"messages"}
    extra_body = written.get("extra_body") or {}
    # Anything but an object is left for ModelConfig to refuse.
    if isinstance(extra_body, dict):
        extra_body = backend.extra_body | extra_body
    return {
        **backend.model_dump(include=set(ModelConfig.model_fields)),
        "provider": "anthropic" if has_only_messages else backend.provider,
        "price": backend.prices.get(model),
        "litellm": f"{backend.litellm}/{model}",
        **{key: value for key, value in written.items() if value is not None},
        "backend": name,
        "model": model,
        "extra_body": extra_body,
    }


def _backend_and_model(written: Mapping[str, Any], known: Mapping[str, Any]) -> tuple[str, str]:
    name = written.get("backend")
    model = str(written.get("model") or "")
    if name and not model:
        raise BadInput("model: needs the name of a model")
    if not name:
        name, _, model = model.partition("/")
    if not model:
        raise BadInput(
            f'model: should look like "backend/model". The backends are {", ".join(sorted(known))}.'
        )
    if not isinstance(name, str) or name not in known:
        raise BadInput(f"model: {unknown_name('backend', name, known)}")
    return name, model


def _known_backends(
    declared: Mapping[str, Any] | None, environment: Mapping[str, str]
) -> dict[str, dict[str, Any]]:
    """The built-in backends, under those in hermit's file, under those that the config declares."""
    hermits_file = Path(environment.get("HA_BACKENDS") or "~/.config/hermit/backends.yaml").expanduser()
    layers: dict[str, Any] = {"": _BUILT_IN}
    if hermits_file.is_file():
        layers[str(hermits_file)] = read_document(hermits_file) or {}
    layers["backends"] = declared or {}
    known: dict[str, dict[str, Any]] = {}
    for source, layer in layers.items():
        if not isinstance(layer, Mapping) or not all(isinstance(each, Mapping) for each in layer.values()):
            raise BadInput(Problem("should give each backend's name an object of settings", source))
        known |= {str(name): _inherited([name], layer, known, source) for name in layer}
    return known


def _inherited(
    chain: list[str], layer: Mapping[str, Any], below: Mapping[str, dict[str, Any]], source: str
) -> dict[str, Any]:
    """The settings of the last backend in a chain of `from` keys."""
    name = chain[-1]
    own = dict(layer[name])
    origin = str(own.pop("from", None) or name)
    if origin == name:
        start = below.get(name) or {"api_key_env": _variable(str(name), "API_KEY")}
    elif origin in chain:
        raise BadInput(Problem(f"goes in a circle: {' -> '.join([*chain, origin])}", source, f"{name}.from"))
    elif origin in layer:
        start = _inherited([*chain, origin], layer, below, source)
    elif origin in below:
        start = below[origin]
    else:
        raise BadInput(Problem(unknown_name("backend", origin, {*below, *layer}), source, f"{name}.from"))
    return _merged(start, own)


def _merged(start: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    if "base_url" in changes:
        # The old `messages_url` would still lead to the old server.
        return {**start, "messages_url": None, **changes}
    return {**start, **changes}


def _variable(backend: str, suffix: str) -> str:
    prefix = re.sub(r"[^A-Z0-9]+", "_", backend.upper()).strip("_")
    return f"{prefix}_{suffix}"
