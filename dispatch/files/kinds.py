"""Recognises a file that was given in the place of another kind."""

from collections.abc import Mapping
from typing import Any

# By kind: the keys that give it away, and what to say of it.
_KINDS = {
    "workflow": ({"stages"}, "a workflow, which `dispatch submit` runs"),
    "runtime map": ({"roles"}, "a runtime map, which goes after --map"),
    "eval config": ({"data", "agent"}, "an eval config, which `dispatch eval` and `dispatch refine` run"),
}


def wrong_kind(document: Mapping[str, Any], expected: str) -> str | None:
    """What to say instead of listing each of its keys as unknown. None if it may be of the expected kind."""
    if expected not in _KINDS or _KINDS[expected][0] & document.keys():
        return None
    for keys, description in _KINDS.values():
        if keys <= document.keys():
            return f"is no {expected}. It looks like {description}."
    return None
