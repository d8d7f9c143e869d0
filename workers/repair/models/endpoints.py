"""Reads model endpoints as aec-bench writes them, and as the rest of Dispatch does."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dispatch import BadInput, Problem, unknown_name
from dispatch.files import parse_json, read_document
from workers.llm import ModelConfig, resolve_model
from workers.repair.documents import Document

_PRICE_KEYS = {
    "input_cost_per_million": "input",
    "output_cost_per_million": "output",
    "cache_read_cost_per_million": "cached_input",
    "cache_write_cost_per_million": "cache_write",
}
_OWN_KEYS = {"name", "base_url_env", "stream_mode", *_PRICE_KEYS}
_REFUSED_KEYS = {
    "api_key": "would be stored and printed. Put the key in a variable, and name that in api_key_env.",
    "request_cost": "is not supported. Give input_cost_per_million and output_cost_per_million.",
    "api_version": "is not supported. Give the base_url of an OpenAI-compatible endpoint.",
    "api_version_env": "is not supported. Give the base_url of an OpenAI-compatible endpoint.",
}
_PREFIXES = ("openai", "anthropic", "openrouter", "together")
_TOGETHER = {"base_url": "https://api.together.ai/v1", "api_key_env": "TOGETHER_API_KEY"}


class Endpoint(BaseModel):
    name: str
    config: ModelConfig

    def described(self) -> Document:
        """As `endpoint_of` reads it. It names the key's variable, and never holds the key."""
        shown = self.config.model_dump(
            mode="json", exclude_defaults=True, include=set(ModelConfig.model_fields)
        )
        always = self.config.model_dump(include={"provider", "model"})
        # Left out, the variable would be the provider's usual one.
        return {"name": self.name, **always, **shown, "api_key_env": self.config.api_key_env or ""}


def read_endpoints(specs: Iterable[str], file: Path | None) -> list[Endpoint]:
    listed = read_document(file) if file else []
    if isinstance(listed, dict):
        listed = listed.get("models")
    if not isinstance(listed, list):
        raise BadInput(Problem('should be a list of models, or {"models": [...]}', str(file)))
    try:
        from_file = [endpoint_of(each) for each in listed]
    except BadInput as error:
        raise BadInput(*(Problem(str(each), str(file)) for each in error.problems)) from None
    return from_file + [endpoint_of(spec) for spec in specs]


def endpoint_of(
    spec: Any, backends: Mapping[str, Any] | None = None, environment: Mapping[str, str] = os.environ
) -> Endpoint:
    """From an object, its JSON, "key=value,key=value", "provider:model" or "backend/model"."""
    written = _as_object(spec)
    known = {*ModelConfig.model_fields, *_OWN_KEYS}
    if refused := [
        f"model: {key} {_REFUSED_KEYS[key]}"
        if key in _REFUSED_KEYS
        else f"model: {unknown_name('key', key, known)}"
        for key in written
        if key not in known
    ]:
        raise BadInput(*refused)
    settings = {key: value for key, value in written.items() if key not in _OWN_KEYS}
    if price := {ours: written[theirs] for theirs, ours in _PRICE_KEYS.items() if theirs in written}:
        settings["price"] = price
    if (variable := written.get("base_url_env")) and "base_url" not in settings:
        if not environment.get(str(variable)):
            raise BadInput(f"model: {variable} is not set. It holds the base_url.")
        settings["base_url"] = environment[str(variable)]
    config = resolve_model(_with_provider(settings), backends, environment)
    return Endpoint(name=str(written.get("name") or config.model or config.provider), config=config)


def check_prices(models: Mapping[Any, Iterable[Endpoint]]) -> None:
    """For a process with a limit on its cost."""
    every = (endpoint for endpoints in models.values() for endpoint in endpoints)
    if unpriced := [each.name for each in every if not each.config.is_free and each.config.price is None]:
        raise BadInput(
            f"a limit on cost needs the price of {', '.join(dict.fromkeys(unpriced))}. "
            "Give input_cost_per_million and output_cost_per_million."
        )


def _as_object(spec: Any) -> Document:
    if isinstance(spec, str):
        text = spec.strip()
        if text.startswith("{"):
            spec = parse_json(text, "model")
        elif "=" not in text:
            spec = {"model": text}
        elif all("=" in part for part in text.split(",")):
            pairs = (part.split("=", 1) for part in text.split(","))
            spec = {key.strip(): value.strip() for key, value in pairs}
    if not isinstance(spec, dict):
        raise BadInput('model: should be "backend/model", "key=value,key=value" or an object')
    return {key: value for key, value in spec.items() if value is not None}


def _with_provider(settings: Document) -> Document:
    provider = str(settings.pop("provider", "auto")).lower()
    prefix, colon, rest = str(settings.get("model", "")).partition(":")
    if colon and prefix in _PREFIXES and provider in ("auto", prefix):
        provider, settings["model"] = prefix, rest
    if provider == "together":
        return _TOGETHER | settings
    if provider == "openai_compatible":
        provider = "openai-compatible"
    return settings if provider == "auto" else settings | {"provider": provider}
