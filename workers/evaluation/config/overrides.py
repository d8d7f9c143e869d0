"""Changes to a config from a command line, each written as key.sub=value with the value in YAML."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from dispatch import BadInput
from dispatch.files import parse_yaml

# A config that hermit reads too may hold these, but nothing here reads them.
_TRAINING_KEYS = (
    "data.shuffle",
    "data.shuffle_seed",
    "data.step_size",
    "evolver_access",
    "llm",
    "trainer.budget",
    "trainer.epochs",
)


def apply_override(written: dict[str, Any], override: str) -> None:
    key, equals, value = override.partition("=")
    names = key.strip().split(".")
    if not equals or not all(names):
        raise BadInput(f'"{override}" should look like key.sub=value')
    section = written
    for name in names[:-1]:
        if section.get(name) is None:
            section[name] = {}
        section = section[name]
        if not isinstance(section, dict):
            raise BadInput(f'{key}: "{name}" is not a section')
    section[names[-1]] = parse_yaml(value, key)


def refuse_unused_overrides(overrides: Sequence[str], ignored_keys: Sequence[str] = ()) -> None:
    """Raises BadInput for an override that a later one undoes, or of a key that the command does not read."""
    keys = [override.partition("=")[0].strip() for override in overrides]
    for position, key in enumerate(keys):
        if any(_is_within(key, later) for later in keys[position + 1 :]):
            raise BadInput(f"{key} is given twice, and the later value would replace the first")
        if any(_is_within(key, ignored) for ignored in (*ignored_keys, *_TRAINING_KEYS)):
            raise BadInput(f"{key} would have no effect on this command")


def overrides_for(params: Mapping[str, Any]) -> str:
    """The overrides that set these params of the agent, as they are typed in a shell."""
    return shlex.join(
        f"agent.params.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in params.items()
    )


def _is_within(key: str, section: str) -> bool:
    return key == section or key.startswith(f"{section}.")
