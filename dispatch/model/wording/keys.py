"""What to tell a user about a key that we do not know."""

import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher

DESCRIBING_KEY = re.compile(r"^(title|description|notes|metadata|x-.*)$")

# Our keys, each with what GitHub Actions, GitLab, Airflow, Argo, Celery and others call it.
_CALLED_ELSEWHERE = {
    "depends_on": ("needs", "after", "requires", "dependencies", "deps", "upstream", "run_after"),
    "deadline_ms": ("timeout", "timeout_ms", "timeout_seconds", "timeout_minutes", "time_limit", "deadline"),
    "timeout_seconds": ("timeout", "time_limit"),
    "timeout_sec": ("timeout", "time_limit"),
    "retry": ("retries", "max_retries", "max_attempts", "retry_strategy"),
    "max": ("max_attempts", "max_retries", "attempts", "limit"),
    "for_each": ("matrix", "with_items", "loop", "map"),
    "params": ("args", "kwargs", "arguments", "parameters"),
    "parameters": ("params", "inputs", "arguments", "vars", "variables"),
    "when": ("if", "condition", "only_if"),
    "on_failure": ("continue_on_error", "allow_failure", "ignore_errors", "on_error", "continue_on"),
    "result": ("outputs", "returns"),
    "workflow": ("include", "import", "subworkflow"),
    "stages": ("jobs", "steps", "tasks"),
    "role": ("agent", "assignee", "uses"),
    "queue": ("runs_on",),
    "adapter": ("worker", "type"),
    "mode": ("dry_run",),
}

_BUDGET = "A run's budget is set when it is submitted, with --budget-usd."
_APPROVAL = "To wait for a person, put a stage of type human_gate before the work."
_CONDITION = 'A condition is "when", on a stage.'
_MODE = 'A mode is set with "mode" on a role, beside its "adapter", or for all roles with --mode.'
_DEADLINE = 'A time limit is "deadline_ms", on a stage or in a role\'s config.'
_ON_A_ROLE = 'It belongs on a role of the runtime map, beside its "adapter".'
# Settings that belong somewhere else, wherever they were found.
_ADVICE = {
    "budget_usd": _BUDGET,
    "budget": _BUDGET,
    "max_cost_usd": _BUDGET,
    "requires_approval": _APPROVAL,
    "require_approval": _APPROVAL,
    "approval": _APPROVAL,
    "if": _CONDITION,
    "when": _CONDITION,
    "condition": _CONDITION,
    "mode": _MODE,
    "dry_run": _MODE,
    "timeout": _DEADLINE,
    "deadline_ms": _DEADLINE,
    "instruction": 'It belongs under a stage\'s "params". A gate has a "prompt".',
    "evidence_contract": 'It belongs under a stage\'s "params".',
    "name": 'For a name that only describes, use "title".',
    "model": 'It belongs under a role\'s "config", if its worker takes one.',
    "queue": _ON_A_ROLE,
    "limits": _ON_A_ROLE,
    "env": _ON_A_ROLE,
    "cost_per_card_usd": _ON_A_ROLE,
    "concurrency": 'It belongs under a role\'s "limits".',
    "per_minute": 'It belongs under a role\'s "limits".',
}


def only_describes(key: str) -> bool:
    """Whether the key is for readers, and so may stand anywhere."""
    return bool(DESCRIBING_KEY.fullmatch(key))


def unknown_key(key: str, known: Collection[str]) -> str:
    """Word an unknown key, with ours for the same thing or the place where it belongs."""
    message = f'unknown key "{key}".'
    if meant := key_meant(key, known):
        return f'{message} Did you mean "{meant}"?'
    if advice := advice_on(key):
        return f"{message} {advice}"
    if " " in key.strip():
        return f"{message} Within {{...}}, text that has a comma needs quotes."
    names = ", ".join(sorted(name for name in known if not only_describes(name)))
    return f"{message} Known: {names}. For a note of your own, start its name with x-."


def key_meant(key: str, known: Collection[str]) -> str | None:
    for ours, theirs in _CALLED_ELSEWHERE.items():
        if ours in known and _plain(key) in theirs:
            return ours
    # "mode" is no misspelling of "module" or "model".
    if advice_on(key) and _plain(key) not in known:
        return None
    return misspelling_of(key, known)


def advice_on(key: str) -> str | None:
    return _ADVICE.get(_plain(key))


def misspelling_of(key: str, known: Iterable[str]) -> str | None:
    def likeness(name: str) -> float:
        # A shared stem catches "retries" for "retry".
        stem = 0.1 if len(name) >= 4 and key[:4] == name[:4] else 0
        return SequenceMatcher(None, key.lower(), name).ratio() + stem

    nearest = max(sorted(known), key=likeness, default=None)
    return nearest if nearest and likeness(nearest) >= 0.75 else None


def _plain(key: str) -> str:
    return key.lower().replace("-", "_")
