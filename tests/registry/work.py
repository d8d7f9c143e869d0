"""The user's folder that these tests register."""

STEPS = """
import os

def report(card):
    return {
        "code": "first",
        "item": card.item,
        "inputs": card.inputs,
        "files": {name: sorted(each.name for each in card.folder(name).iterdir() if each.is_file()) for name in card.folders},
        "variable": os.environ.get("REGION"),
    }

def fail_at_first(card):
    assert card.attempt > 1
    return report(card)
"""


def write_roles(project, **settings):
    """In the folder `flow`, which tests may delete."""
    project.write("flow/steps.py", STEPS)
    roles = {
        name: {"adapter": "function", "config": {"function": f"steps.py:{name}"}, **settings}
        for name in ("report", "fail_at_first")
    }
    return project.write("flow/map.json", {"roles": roles})


def register(board, project, workflow, name="triage", **settings):
    return board.workflows.register(
        name, project.write("flow/flow.yaml", workflow), write_roles(project, **settings)
    )


def outputs(run):
    view = run.wait(120)
    assert view.status == "completed", view
    return {card.stage: card.output for card in view.cards}
