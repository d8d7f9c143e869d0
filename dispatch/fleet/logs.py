"""The log of a node or a supervisor: JSON lines, or plain ones on a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from dispatch.model.security.scrub import Scrubber
from dispatch.settings import Settings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "data"}
_encode = json.JSONEncoder(default=str).encode


class _Formatter(logging.Formatter):
    def __init__(self, scrubber: Scrubber, labels: dict[str, str]) -> None:
        super().__init__()
        self._scrubber = scrubber
        self._labels = labels
        self._is_plain = sys.stderr.isatty()

    def format(self, record: logging.LogRecord) -> str:
        """An INFO record with `lines` makes a line for each set of fields in it, and saves on records and writes."""
        fields: dict[str, Any] = {
            name: value for name, value in vars(record).items() if name not in _STANDARD
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        event = record.getMessage()
        moment = datetime.fromtimestamp(record.created, UTC)
        # Only warnings and errors quote text that may hold a secret.
        if record.levelno > logging.INFO:
            event = self._scrubber.prose(event)
            fields = {name: self._scrubber.prose(str(value)) for name, value in fields.items()}
        lines = fields.get("lines", [fields]) if record.levelno == logging.INFO else [fields]
        if self._is_plain:
            return "\n".join(_plain_line(f"{moment.astimezone():%X} {event}", line) for line in lines)
        head = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": event,
        }
        return "\n".join(_encode(head | self._labels | line) for line in lines)


def _plain_line(head: str, fields: dict[str, Any]) -> str:
    return " ".join([head, *(f"{name}={value}" for name, value in fields.items())])


def log_to_stderr(settings: Settings, **labels: str) -> None:
    # The log has a line for every card, so logging is spared from looking up the caller, thread and process.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    scrubber = Scrubber([*settings.environment().items(), *settings.as_environment().items()])
    handler.setFormatter(_Formatter(scrubber, labels))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("dispatch").setLevel(logging.INFO)
