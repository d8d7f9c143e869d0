"""The gate for CI, and its reports. An outage never passes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from dispatch.files import data_folder
from tests.support.project import DISPATCH
from tests.support.waiting import until

# The fixture's agent runs these until `lab.fix()`.
DOWN = {"act": "raise Retryable('503')"}
HANGS = {"act": "raise TimeoutError('no reply')"}
CRASHES = {"act": "1 / 0"}
WORSE = ("--baseline", "base", "--fail-on", "worse")


def failed(printed):
    checks = printed["gate"]["checks"]
    assert printed["gate"]["passed"] == all(check["passed"] for check in checks)
    return [check["name"] for check in checks if not check["passed"]]


def save_baseline(lab, *arguments):
    """Of the agent while nothing goes wrong."""
    lab.fix()
    lab.evaluate("--output", "base", *arguments)
    (lab.outside / "fixed").unlink()


def marks(file):
    cases = ElementTree.parse(file).iter("testcase")
    return {case.get("name"): mark.tag for case in cases for mark in case if mark.tag != "system-out"}


def test_the_examples_workflow_passes_on_its_committed_baseline(project):
    """The guide's test has a regression."""
    shutil.copytree(data_folder("examples") / "ci-gate", project.folder, dirs_exist_ok=True)
    workflow = Path("github-workflow.yml").read_text()
    flags = re.search(r"dispatch (eval .*\n.*)", workflow)[1].replace('"$GITHUB_STEP_SUMMARY"', "summary.md")
    command = [sys.executable, "stand_in.py", DISPATCH, *flags.split()]
    done = subprocess.run(command, env=project.env, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    assert "The gate passed." in Path("summary.md").read_text()


@pytest.mark.parametrize("trouble", [DOWN, HANGS, {"judge": "1 / 0"}], ids=["503", "timeout", "judge"])
def test_one_lost_run_fails_any_gate_unless_it_is_allowed_and_then_counts_as_a_failure(lab, trouble):
    lab.write([{}] * 9 + [trouble])
    assert failed(lab.evaluate("--fail-under", 0.5, code=1)) == ["max-unscored"]
    allowed = ("eval", "--collect", "last", "--max-unscored", 0.1, "--fail-under")
    assert failed(lab.json(*allowed, 0.9)) == []
    assert failed(lab.json(*allowed, 0.95, code=1)) == ["fail-under"]


def test_a_few_crashes_are_the_agents_but_many_may_be_an_outage(lab):
    lab.write([{}] * 8 + [CRASHES] * 2)
    assert failed(lab.evaluate("--fail-under", 0.5, code=1)) == ["max-unscored"]
    lab.write([{}] * 9 + [CRASHES])
    assert failed(lab.evaluate("--fail-under", 0.5)) == []


def test_unscored_runs_that_would_make_it_worse_fail_it(lab):
    slips = {"act": "task['says'] = 'wrong'"}
    lab.write([{}] * 6 + [slips] * 3 + [DOWN])
    save_baseline(lab)
    printed = lab.evaluate(*WORSE, "--max-unscored", 0.1, "--junit", "junit.xml", code=1)
    assert (printed["comparison"]["verdict"], failed(printed)) == ("inconclusive", ["fail-on"])
    lost = {"t6": "failure", "t7": "failure", "t8": "failure", "t9": "error"}
    assert marks("junit.xml") == {"fail-on": "failure", **lost}


def test_what_would_blind_the_gate_is_refused_before_anything_is_run(lab):
    lab.write([{}] * 9 + [HANGS])
    lab.evaluate("--output", "troubled")
    save_baseline(lab, "--limit", 5)
    Path("notes.md").write_text("mine")
    calls = lab.calls()
    for message, flags in {
        "only 5 of the 10": WORSE,
        "too few": (*WORSE, "--limit", 5),
        "bar too low": ("--baseline", "troubled", "--fail-on", "worse"),
        "needs --baseline": ("--fail-on", "worse"),
        "would replace the baseline": (*WORSE, "--output", "base"),
        "--detach returns before": ("--fail-under", 0.5, "--detach"),
        'Did you mean "base"?': ("--baseline", "bsae"),
        "could never pass": ("--fail-under", 80, "judge.score_range=[0, 1]"),
        "should be a number": ("--fail-under", "nan"),
        "Dispatch did not write": ("--markdown", "notes.md"),
        "not a writable folder": ("--junit", "notes.md/junit.xml"),
        "name too long": ("--report", "x" * 300),
        "two reports": ("--junit", "same", "--report", "same"),
        "could clash": ("--output", "out", "--report", "out/summary.json"),
    }.items():
        assert message in lab.run("eval", "run.yaml", *flags, code=2).stderr
    assert lab.calls() == calls


def test_nothing_but_a_whole_live_run_passes(lab):
    lab.write([{}] * 6)
    gate = ("--fail-under", 0, "--junit", "junit.xml")
    lab.evaluate(*gate)
    assert marks("junit.xml") == {}
    itself = lab.json("eval", "--collect", "last", "--baseline", "last", "--fail-on", "worse", code=1)
    assert failed(itself) == ["fail-on"]
    lab.run("export", "last", "--fixtures", lab.outside / "fixtures", "--home", lab.board.home)
    replay = ("--map", lab.outside / "fixtures/runtime-map.json")
    for flags in (("--mode", "mock"), ("--mode", "dry-run"), replay):
        assert failed(lab.evaluate(*flags, *gate, code=1)) == ["ran"]
    lab.evaluate("--budget-usd", 0.6, "agent.concurrency=1", *gate, code=3)
    assert marks("junit.xml") == {"ran": "failure"}

    lab.write([{}, {"act": "time.sleep(600)"}])
    run = lab.board.run(lab.run("eval", "run.yaml", "--detach").stdout.strip())
    until(lambda: run.summary().counts.get("completed"))
    run.cancel()
    assert "it is cancelled" in lab.run("eval", "--collect", run.id, *gate, code=1).stderr


def test_every_arm_must_pass_against_its_own_baseline_and_no_stored_answer_counts(lab):
    act = "task['says'] = 'wrong' if params['level'] == 2 else 'right'"
    lab.write([{"act": act}] * 8, matrix={"agent.params.level": [1, 2]})
    save_baseline(lab)
    printed = lab.evaluate("matrix.agent.params.level=[2,1]", *WORSE, code=1)
    assert [check["arm"] for check in printed["gate"]["checks"] if not check["passed"]] == ["arm-1"]
    assert [arm["comparison"]["a"]["stage"] for arm in printed["arms"]] == ["eval/arm-2", "eval/arm-1"]
    other = ("eval", "run.yaml", "matrix.agent.params.level=[1,3]", *WORSE)
    assert "no arm with agent.params.level=3" in lab.run(*other, code=2).stderr
    assert "--race" in lab.run("eval", "run.yaml", "--race", "--fail-under", 0, code=2).stderr
    assert len(lab.calls()) == 32
    lab.evaluate("matrix.agent.params.level=[1,2,3]")
    assert "reused" in lab.run("eval", "--collect", "last", "--fail-under", 0, code=1).stderr


def test_reports_keep_text_as_text_and_stay_out_of_the_next_snapshot(lab):
    text = "<script>x</script> \x00\x1b\ufffe ]]> | ![a](b) " + "long " * 100 + "end"
    lab.write([{"id": "<b>\x01", "says": text}, {}], matrix={"agent.params.level": ["<i>", 2]})
    files = {"--report": "out/report.html", "--markdown": "summary.md", "--junit": "ci/junit.xml"}
    lab.evaluate("--output", "out", *(word for pair in files.items() for word in pair))
    page = Path("out/report.html").read_text()
    assert page.count("long end") == 2 and not re.search("<script>|<b>\x01|<i>", page)
    assert set(re.findall(r'(?:src|href)="([^:"]*)', page)) == {"data"}
    assert marks("ci/junit.xml") == {"<b>\ufffd": "failure"}
    assert "<i>" not in MarkdownIt().enable("table").render(Path("summary.md").read_text())
    assert lab.evaluate("matrix.agent.params.level=[2,3]", "--output", "out")["arms"][0]["reused"] == 2
    assert json.loads(Path("out/arm-1/summary.json").read_text())["settings"] == {"agent.params.level": 2}
