"""Mistakes in a worker of the user's own, and how its outside work is shown."""

import pytest

from dispatch import BadInput, Config, Worker
from dispatch.runner.worker_mistakes import problems_of

SOURCE = """
from dispatch import Config, Waiting, Worker

class Settings(Config):
    reason: str

class Mine(Worker[Settings]):
    def submit(self, card):
        return Waiting(self.config.reason, poll_after=600, message="ordered")

    def cancle(self, card): ...
"""
WORKFLOW = {"stages": [{"id": "a", "role": "a"}]}


def runtime_map(key="module", reason="external"):
    return {"roles": {"a": {key: "mine.py:Mine", "config": {"reason": reason}}}}


async def asynchronous(self, card): ...


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"submit": Worker.submit}, "Mine needs the method submit(self, card)"),
        ({"poll": asynchronous}, "Mine.poll cannot be async. Call asyncio.run inside it."),
        ({"cancel": lambda card: None}, "Mine.cancel should take (self, card)"),
        ({"__init__": lambda self: None}, "Mine.__init__ should take (self, role, config, locate)"),
        ({"config_type": dict}, "Mine.config_type should be a subclass of dispatch.Config"),
        ({"config_type": Config, "poll": staticmethod(lambda card: None)}, ""),
    ],
)
def test_a_class_that_cannot_work_has_a_problem(members, expected):
    worker_class = type("Mine", (Worker,), {"submit": lambda self, card: None} | members)
    assert "".join(problems_of(worker_class, is_live=True)) == expected


def test_mistakes_are_named_as_early_as_they_can_be(project, board):
    project.write("mine.py", SOURCE.replace("def submit", "async def submit"))
    with pytest.raises(BadInput, match="submit cannot be async"):
        board.submit(WORKFLOW, runtime_map())
    with pytest.raises(BadInput, match="For a class of your own, write module"):
        board.submit(WORKFLOW, runtime_map("adapter"))

    project.write("mine.py", SOURCE)
    run = board.submit(WORKFLOW, runtime_map(reason="the desk"))
    assert 'no method "cancel". Is "cancle"' in str(run.warnings)
    run.wait(60)
    assert 'the reason of Waiting should be "external"' in run.card("a").error.message


@pytest.mark.parametrize("data", [{"id": 7}, 0.93])
def test_data_given_as_the_summary_fails_the_card_which_keeps_it(project, board, data):
    source = SOURCE.replace("Waiting, ", "Completed, ")
    project.write("mine.py", source.replace("return Waiting(", f"return Completed({data})  # "))
    run = board.submit(WORKFLOW, runtime_map())
    run.wait(60)
    assert (run.card("a").error.code, run.card("a").output) == ("OUTPUT_INVALID", data)
