"""The log of a node or a supervisor: JSON lines, or plain ones on a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from dispatch.model.scrub import Scrubber
from dispatch.settings import Settings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "data"}


class _Formatter(logging.Formatter):
    def __init__(self, scrubber: Scrubber, labels: dict[str, str]) -> None:
        super().__init__()
        self._scrubber = scrubber
        self._labels = labels
        self._is_plain = sys.stderr.isatty()

    def format(self, record: logging.LogRecord) -> str:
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
        if self._is_plain:
            return " ".join(
                [f"{moment.astimezone():%X} {event}", *(f"{name}={value}" for name, value in fields.items())]
            )
        head = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": event,
        }
        return json.dumps(head | self._labels | fields, default=str)


def log_to_stderr(settings: Settings, **labels: str) -> None:
    # The log has a line for every card, so logging is spared from looking up the caller, thread and process.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    scrubber = Scrubber([*settings.environment().items(), *settings.as_environment().items()])
    handler.setFormatter(_Formatter(scrubber, labels))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("dispatch").setLevel(logging.INFO)
