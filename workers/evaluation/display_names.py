"""Short names for what an evaluation runs with."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from workers.evaluation.config.sections import EvalConfig

_SETTING_CHARS = 40


def model_and_prompt(config: EvalConfig, role: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """`role` is the config of the acting role, which may be one of the user's own."""
    params = role.get("params")
    given = {**role, **(params if isinstance(params, Mapping) else {})}
    model = _by_name(given.get("model"))
    prompt = given.get("prompt") or given.get("user") or config.agent.params.get("prompt")
    return _as_text(model) if model else None, setting_text(prompt) if prompt else None


def goal_of(configs: Iterable[EvalConfig], adapter: str | None) -> str:
    """What the list of runs says of an evaluation."""
    named: dict[str, dict[str | None, None]] = {"model": {}, "prompt": {}, "role": {}}
    for config in configs:
        own = {} if config.agent.role else {"model": config.model, "params": config.agent.params}
        for key, value in zip(named, (*model_and_prompt(config, own), config.agent.role), strict=True):
            named[key][value] = None
    named["adapter"] = {None if adapter == "none" else adapter: None}
    lists = {key: ", ".join(filter(None, values)) for key, values in named.items()}
    return "; ".join(f"{key} {values}" for key, values in lists.items() if values)


def setting_text(value: Any) -> str:
    """On one short line."""
    text = " ".join(_as_text(value).split())
    return text if len(text) <= _SETTING_CHARS else f"{text[:_SETTING_CHARS]}..."


def setting_texts(values: Sequence[Any]) -> list[str]:
    """The arms' values of one setting. Models go by their names, if those tell them apart."""
    names = [_by_name(value) for value in values]
    are_told_apart = len(set(map(_as_text, names))) == len(set(map(_as_text, values)))
    return [setting_text(each) for each in (names if are_told_apart else values)]


def _by_name(value: Any) -> Any:
    """A model that is written out with its settings becomes its name. Any other value stays."""
    if isinstance(value, Mapping) and value.get("model"):
        return "/".join(_as_text(value[key]) for key in ("backend", "model") if value.get(key))
    return value


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_as_text(inner)}" for key, inner in value.items())
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
