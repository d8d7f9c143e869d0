"""Changes to a config from a command line, each written as key.sub=value with the value in YAML."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from dispatch import BadInput
from dispatch.files import parse_yaml

# A config that hermit reads too may hold these, but nothing here reads them.
TRAINING_KEYS = (
    "data.shuffle",
    "data.shuffle_seed",
    "data.step_size",
    "evolver_access",
    "llm",
    "trainer.budget",
    "trainer.epochs",
)


def apply_override(written: dict[str, Any], override: str) -> None:
    key = key_of(override)
    _, equals, value = override.partition("=")
    if not equals or not all(key.split(".")):
        raise BadInput(f'"{override}" should look like key.sub=value')
    try:
        parsed = parse_yaml(value, key)
    except BadInput as error:
        # The shell has split a list or an object at its first space.
        if value.startswith(("[", "{")) and not value.endswith(("]", "}")):
            advice = f"If the value has spaces, put quotes around all of it: '{key}=...'"
            raise BadInput(*error.problems, advice) from None
        raise
    set_key(written, key, parsed)


def set_key(written: dict[str, Any], key: str, value: Any) -> None:
    # The keys of a matrix have dots of their own.
    *sections, name = key.split(".", 1) if is_within(key, "matrix") else key.split(".")
    section = written
    for each in sections:
        if section.get(each) is None:
            section[each] = {}
        section = section[each]
        if not isinstance(section, dict):
            raise BadInput(f'{key}: "{each}" is not a section')
    if value is None and sections in (["matrix"], ["judges"]) and name in section:
        del section[name]
    else:
        section[name] = value


def key_of(override: str) -> str:
    return override.partition("=")[0].strip()


def refuse_unused_overrides(overrides: Sequence[str], ignored_keys: Sequence[str] = ()) -> None:
    """Raises BadInput for an override that a later one undoes, or of a key that the command does not read."""
    keys = list(map(key_of, overrides))
    for position, key in enumerate(keys):
        if any(is_within(key, later) for later in keys[position + 1 :]):
            raise BadInput(f"{key} is given twice, and the later value would replace the first")
        if any(is_within(key, ignored) for ignored in (*ignored_keys, *TRAINING_KEYS)):
            raise BadInput(f"{key} would have no effect on this command")


def overrides_for(params: Mapping[str, Any]) -> str:
    """The overrides that set these params of the agent, as they are typed in a shell."""
    return shlex.join(
        f"agent.params.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in params.items()
    )


def is_within(key: str, section: str) -> bool:
    return key == section or key.startswith(f"{section}.")
