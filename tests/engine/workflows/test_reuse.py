"""A child with a cache key is answered by an earlier run only if all that decides it is the same."""

import json
import sys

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


@pytest.fixture
def ask_with(project, board):
    def ask_with(body, **role):
        project.write("parent.py", PARENT)
        project.write("steps.py", f"import os, subprocess, sys, tempfile\ndef step(card):\n    {body}")
        child = {"adapter": "function", "config": {"function": "steps.py:step"}, **role}
        roles = {"parent": {"module": "parent.py:Parent"}, "child": child}
        run = board.submit({"stages": [{"id": "s", "role": "parent"}]}, {"roles": roles})
        return run.wait(60).cards[0].output

    return ask_with


@pytest.mark.parametrize(
    ("body", "edited"),
    [
        ("return open('data/current/value').read()", "v1/value"),
        ("sys.path.append('OUT'); import prompts; return open('OUT/prompts/a.txt').read()", "prompts/a.txt"),
        ("return subprocess.getoutput('cat OUT/tool.sh | cat')", "tool.sh"),
        ("return subprocess.check_output(['cat', 'tool.sh'], cwd='OUT', text=True)", "tool.sh"),
        ("subprocess.run(['OUT/env/bin/python', '-V']); return open('OUT/lib/x.py').read()", "lib/x.py"),
    ],
    ids=["a link in a mount", "a package's data", "a shell's line", "another folder", "an editable install"],
)
def test_a_change_that_is_reached_indirectly_is_seen(project, ask_with, body, edited):
    outside = project.write("../outside/prompts/__init__.py", "").parents[1].resolve()
    origin = {"url": (outside / "lib").as_uri(), "dir_info": {"editable": True}}
    project.write(
        "../outside/env/lib/python3/site-packages/x-1.dist-info/direct_url.json", json.dumps(origin)
    )
    for link, target in [("env/bin/python", sys.executable), ("data/current", "../v1"), ("data/ring", ".")]:
        (outside / link).parent.mkdir(exist_ok=True)
        (outside / link).symlink_to(target)
    body, mounts = body.replace("OUT", str(outside)), {"data": str(outside / "data")}
    project.write(f"../outside/{edited}", "a")
    assert [ask_with(body, mounts=mounts) for _ in range(2)] == [["run", "a"], ["cache", "a"]]
    project.write(f"../outside/{edited}", "bb")
    assert ask_with(body, mounts=mounts) == ["run", "bb"]


def test_a_script_that_the_card_itself_wrote_is_not_listed_as_its_code(board, ask_with):
    body = (
        "with tempfile.TemporaryDirectory() as folder: open(script := f'{folder}/made.sh', 'w').close();"
        " return subprocess.call(['sh', script])"
    )
    assert ask_with(body) == ["run", 0]
    ((_, code),) = board.records("dispatch.used-code")
    assert [path for path in code if path.endswith(".sh")] == []
