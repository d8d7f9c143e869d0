"""Finds in the local fleet's log why it has no node. One that cannot reach the store can say so nowhere else."""

import json
import os
import re
import signal
from pathlib import Path
from typing import Any

_TAIL_BYTES = 64 * 1024
_REASON_CHARS = 1000
# What a command prints as it gives up, or the last line of a traceback.
_ERROR_LINE = re.compile(r"error: (.+)|((?:\w+\.)*[A-Z]\w*(?:Error|Exception)(?::.*)?)")


def last_failure(log_file: Path, since: int) -> str | None:
    """What went wrong after the offset `since`, unless a node has since started, recovered or stopped in good order."""
    exit_codes = []
    for line in reversed(_last_lines(log_file, since)):
        if found := _ERROR_LINE.fullmatch(line):
            return (found[1] or found[2])[:_REASON_CHARS]
        record = _record(line)
        match record.get("event"):
            case "node_started" | "node_stopped" | "store_available":
                break
            case "store_unavailable":
                return str(record.get("error"))[:_REASON_CHARS]
            case "node_died":
                exit_codes.append(int(record["exit_code"]))
    # A node that was running accounts for one death.
    return _how_it_ended(exit_codes[0]) if len(exit_codes) > 1 else None


def _last_lines(file: Path, since: int) -> list[str]:
    try:
        with file.open("rb") as log:
            size = log.seek(0, os.SEEK_END)
            # The log is emptied when it has grown large.
            log.seek(max(since if since <= size else 0, size - _TAIL_BYTES))
            return log.read().decode(errors="replace").splitlines()
    except FileNotFoundError:
        return []


def _record(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def _how_it_ended(exit_code: int) -> str:
    if exit_code < 0:
        return f"it keeps being ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"it keeps exiting with code {exit_code}"
