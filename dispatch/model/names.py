"""How roles and queues are named in the store."""

import re
import secrets
import time

from dispatch.model.errors import BadInput

QUEUE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
# Of a workflow or a schedule. It is a part of addresses and of a file's name.
REGISTERED_NAME = QUEUE_NAME


def new_run_id() -> str:
    """In SDTK's form. The random part comes first, so that a short prefix is unique."""
    return f"run_{secrets.token_hex(4)}_{int(time.time()):x}"


def role_key(role: str | None, coordinator: str) -> str:
    """The key of a role that the compiler adds to run a gate, a report, a fan-out or a revise loop."""
    return f"{role or ''}:{coordinator}"


def role_name(key: str) -> str | None:
    return key.partition(":")[0] or None


def run_role_key(run_id: str, role_digest: str) -> str:
    """Names one run's role in a node's report of what it cannot serve."""
    return f"{run_id}:{role_digest}"


def queue_name(name: str) -> str:
    if not re.fullmatch(QUEUE_NAME, name):
        raise BadInput(f"{name!r} cannot name a queue: use letters, digits, dots, dashes and underscores")
    return name


def registered_name(name: str, kind: str) -> str:
    if not re.fullmatch(REGISTERED_NAME, name):
        raise BadInput(
            f"{name!r} cannot name a {kind}: use up to 64 letters, digits, dots, dashes and underscores"
        )
    return name
