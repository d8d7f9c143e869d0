"""A user's functions. Tests watch them through marks: lines in a file that the store knows nothing of."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from dispatch import Retryable


def mark(card, what, **more):
    line = {
        "what": what,
        "path": card.path,
        "key": card.idempotency_key,
        "pid": os.getpid(),
        "at": time.time(),
    }
    with Path(card.params["marks"]).open("a") as marks:
        marks.write(json.dumps(line | more) + "\n")


def wait_for(card, name):
    while not Path(card.params["marks"]).with_name(name).exists():
        time.sleep(0.01)


def echo(card):
    return {"instruction": card.instruction, "inputs": card.inputs, "item": card.item}


def item(card):
    return card.item


def evaluate(card):
    """Runs the stage's `code` param, so that a test can hold its card's body."""
    scope = globals() | {"card": card, "ctypes": ctypes, "sys": sys, "Retryable": Retryable}
    exec(card.params["code"], scope)
    return scope.get("output")


def quick(card):
    mark(card, "start")
    mark(card, "end")
    return card.item


def held(card):
    """Runs until the test releases it."""
    mark(card, "start", resumed_from=card.checkpointed)
    card.checkpoint("halfway")
    wait_for(card, card.params.get("until", "release"))
    mark(card, "end")
    return os.getpid()


def stubborn(card):
    """Ignores TERM, and starts a child that does too, in a session of its own."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    mark(card, "start", child=child.pid)
    time.sleep(600)


def polite(card):
    """Answers TERM with a result, which is too late."""
    told = []
    signal.signal(signal.SIGTERM, lambda *_: told.append(True))
    mark(card, "start")
    while not told:
        time.sleep(0.01)
    mark(card, "end")
    return "late"
