"""A child with a cache key is answered by an earlier run only if all that decides it is the same."""

import pytest

PARENT = """
from dispatch import Child, Completed, Config, Spawned, Worker

class Parent(Worker[Config]):
    coordinates = True

    def preflight(self, check):
        check.use_role("child")

    def submit(self, card):
        return Spawned([Child("one", "child", cache_key="the same")])

    def poll(self, card):
        return Completed("", [card.child("one").source, card.child("one").output])
"""
STEPS = """
import os, subprocess, sys

def step(card):
    sys.path.insert(0, {library!r})
    import outside
    tool = subprocess.run([sys.executable, {tool!r}], capture_output=True, text=True).stdout.strip()
    return "".join([outside.VALUE, tool, open("data/value").read(), os.getenv("NAMED"), os.getenv("UNLISTED")])
"""


@pytest.fixture
def ask(project, board, monkeypatch):
    library = project.write("../library/outside.py", "VALUE = 'a'").parent.resolve()
    tool = project.write("../tools/tool.py", "print('a')").resolve()
    data = project.write("../data/value", "a").parent.resolve()
    project.write("parent.py", PARENT)
    project.write("steps.py", STEPS.format(library=str(library), tool=str(tool)))
    project.write(".env", "NAMED=a")
    monkeypatch.setenv("UNLISTED", "a")
    child = {"adapter": "function", "config": {"function": "steps.py:step"}, "env": ["NAMED"]}
    roles = {"parent": {"module": "parent.py:Parent"}, "child": child | {"mounts": {"data": str(data)}}}

    def ask():
        run = board.submit({"stages": [{"id": "s", "role": "parent"}]}, {"roles": roles})
        return run.wait(60).cards[0].output

    return ask


def test_a_result_is_reused_until_something_that_it_depends_on_changes(project, ask, monkeypatch):
    assert ask() == ["run", "aaaaa"]
    monkeypatch.setenv("TERMINAL_WINDOW", "2")
    assert ask() == ["cache", "aaaaa"]
    project.write("../library/outside.py", "VALUE = 'b'")
    assert ask() == ["run", "baaaa"]
    project.write("../tools/tool.py", "print('b')")
    assert ask() == ["run", "bbaaa"]
    project.write("../data/value", "b")
    assert ask() == ["run", "bbbaa"]
    project.write(".env", "NAMED=b")
    assert ask() == ["run", "bbbba"]
    monkeypatch.setenv("UNLISTED", "b")
    assert [ask(), ask()] == [["run", "bbbbb"], ["cache", "bbbbb"]]
