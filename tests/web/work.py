"""The work that the web board's tests submit. A test moves a card along by creating a file."""

from dispatch import Board

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script></pre></textarea>"\'><i id=injected>'
TOKEN = "a-token-for-the-tests"

STEPS = """
import json, os, time
from pathlib import Path

def wait_for(file):
    while not Path(file).exists():
        time.sleep(0.02)

def echo(card):
    card.charge(card.params.get("usd", 0))
    print(card.params.get("log", ""), end="")
    for name, content in card.params.get("attach", {}).items():
        card.attach(name, content.encode())
    if files := card.params.get("folder"):
        for name, content in files.items():
            (card.workdir / name).write_text(content)
        card.attach("folder", card.workdir)
    return card.inputs.get("feedback") or card.params.get("output", card.item)

def held(card):
    folder = card.params["folder"]
    print(f"pid {os.getpid()}", flush=True)
    wait_for(f"{folder}/speak")
    print(card.params.get("log", ""), flush=True)
    wait_for(f"{folder}/finish")
    return "released"

def failing(card):
    if card.attempt <= card.params.get("times", 1):
        raise RuntimeError(card.params.get("error", f"broke on attempt {card.attempt}"))
    return "mended"

def picky(card):
    assert not card.item.get("fails"), "cannot do this one"

def broken_text(card):
    return {"summary": "half \\ud83d a pair \\0", "\\ud83d": "line\\u2028separator"}
"""


def roles_in(project):
    """Write the steps into a project, and return the runtime map for them."""
    file = project.write("code/steps.py", STEPS)
    roles = {
        name: {"adapter": "function", "config": {"function": f"{file}:{name}"}}
        for name in ("echo", "held", "failing", "picky", "broken_text")
    }
    more = {
        "side": roles["echo"] | {"queue": "side"},
        "priced": roles["echo"] | {"cost_per_card_usd": 1},
        "person": {"adapter": "manual"},
        "program": {"adapter": "command", "config": {"argv": ["true"]}},
    }
    return {"roles": roles | more}


def stage(name, role="echo", *, more=None, **params):
    return {"id": name, "role": role, "params": params, **(more or {})}


def gate(name, after, **more):
    return {"id": name, "type": "human_gate", "depends_on": [after], "prompt": "Is it good?", **more}


class Submitter:
    def __init__(self, board: Board, roles):
        self.board, self.roles = board, roles

    def start(self, *stages, name="test", **options):
        return self.board.submit({"workflow_id": name, "stages": list(stages)}, self.roles, **options)

    def finish(self, *stages, **options):
        """Run until the run ends or needs a person."""
        run = self.start(*stages, **options)
        assert run.wait(120).status != "running"
        return run
