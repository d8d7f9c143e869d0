"""An evaluation's results in a browser: its lists, a trial's page, and what it shows before it has ended."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.kernels.support import DATASET, one_stage
from tests.refine.conftest import RefineProject
from tests.support.waiting import until
from tests.web.test_browser import open_live
from tests.web.work import MARKUP
from workers.evaluation.request import evaluation_request, rejudge_request
from workers.evaluation.results.stored import Evaluation

REASON = f"{MARKUP} {'and so on ' * 40}to the end"
CODE = f"""
import time
from workers.pipelines import JudgeResult, RunOutput

def run(task, adapter, params):
    time.sleep(task.get("sleep", 0))
    answer = "right" if task["solved_by"] == params["prompt"] else "wrong"
    return RunOutput(answer, messages=[{{"role": "assistant", "content": "Let me think"}}], cost_usd=0.01)

def score(task, output):
    return JudgeResult(output.output == "right", {REASON!r})
"""


def evaluate(fleet, name, tasks, **sections):
    fleet.project.write("evals/code.py", CODE)
    rows = [
        {"id": f"t{number}", "question": f"Question {number}"} | task for number, task in enumerate(tasks)
    ]
    fleet.project.write(f"evals/{name}.jsonl", "\n".join(map(json.dumps, rows)))
    config = {
        "data": {"tasks": f"{name}.jsonl"},
        "agent": {"name": "code.py:run", "params": {"prompt": "old"}},
        "judge": {"path": "code.py"},
    }
    return evaluation_request(fleet.project.write(f"evals/{name}.yaml", config | sections)).submit(
        fleet.board
    )


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


@pytest.fixture(scope="module")
def small(fleet):
    run = evaluate(fleet, "small", [{"solved_by": "new"}] * 2)
    run.wait(120)
    return run


def test_losses_come_first_every_flip_can_be_reached_and_only_comparable_runs_are_offered(page, fleet, small):
    other_tasks = evaluate(fleet, "other", [{"solved_by": "neither"}])
    tasks = [{"solved_by": "new"}] * 100 + [{"solved_by": "old"}] * 3
    run = evaluate(fleet, "matrix", tasks, matrix={"agent.params.prompt": ["old", "new"]})
    assert (other_tasks.wait(120).status, run.wait(120).status) == ("completed", "completed")
    open_live(page, f"/runs/{run.id}/views/eval")

    expect(section(page, "Arms").locator("tbody tr").first).to_contain_text("best")
    expect(page.get_by_role("img", name="Score against cost")).to_be_visible()
    flips = section(page, "3 lost, 100 gained").locator("tbody td:first-child")
    assert flips.all_inner_texts()[:4] == ["t100", "t101", "t102", "t0"]
    page.locator("select[name=flips]").select_option(label="101 to 103 of 103")
    expect(flips).to_have_text(["t97", "t98", "t99"])

    labels = page.get_by_label("Compare with").locator("option").all_inner_texts()
    assert [label.rpartition(" · ")[2] for label in labels] == ["eval/arm-1", "nothing", small.id]
    assert labels[2].startswith("0.000 · old · 20")


def test_a_trial_has_one_page_that_its_cards_lead_to_in_a_rejudged_run_too(page, fleet, small):
    design = Evaluation(small).design
    rejudged = rejudge_request({"": design}, design.config, []).submit(fleet.board)
    rejudged.wait(120)
    for path, link in (
        (f"{small.id}/views/eval", "t1"),
        (f"{small.id}/cards/eval/t1/1/act", "results of eval"),
        (f"{rejudged.id}/cards/eval/t1/1/judge", "results of eval"),
    ):
        page.goto(f"/runs/{path}")
        page.get_by_role("link", name=link).first.click()
        expect(section(page, "reason")).to_contain_text(REASON)
        for text in ("Task t1, repeat 1", "Question 1", "Let me think"):
            expect(page.locator("#view")).to_contain_text(text)
        assert page.evaluate("window.ran") is None


def test_a_running_or_cancelled_evaluation_shows_its_results_so_far(page, fleet):
    run = evaluate(
        fleet, "slow", [{"solved_by": "old"}, {"solved_by": "new"}, {"solved_by": "", "sleep": 600}]
    )
    until(lambda: run.summary().counts.get("completed") == 4)
    open_live(page, f"/runs/{run.id}/views/eval")
    expect(page.locator("#view")).to_contain_text("Partial results: this evaluation has not ended")
    run.cancel()
    expect(page.locator("#view")).to_contain_text("Partial results: this evaluation was cancelled")
    expect(section(page, "So far")).to_contain_text("2 of 3 trials0.500")
    page.get_by_role("link", name="t1", exact=True).click()
    expect(section(page, "reason")).to_contain_text(REASON)


def test_a_cancelled_refinement_does_not_wait_for_approval(page, fleet, monkeypatch):
    monkeypatch.chdir(fleet.project.folder)
    run = RefineProject(fleet.project, fleet.board).refine({"variants": [{"prompt": "apples pears plums"}]})
    open_live(page, "/inbox")
    expect(page.locator(".question .diff .added").last).to_have_text("+apples pears plums")
    open_live(page, f"/runs/{run.id}/views/refine")
    expect(page.locator("#view .note.good")).to_contain_text("waits for approval")
    run.cancel()
    expect(page.locator("#view .note.warning").first).to_contain_text("the refinement was cancelled")
    expect(page.locator("main")).not_to_contain_text(re.compile("wait", re.I))


def test_a_kernel_search_says_that_the_baseline_won_and_links_to_its_source(page, fleet):
    silent = {"provider": "scripted", "replies": [{"content": "I have no better kernel."}]}
    search = {"data": DATASET, "allow_unsandboxed": True, "baselines": ["standard"], "llm": silent}
    run = one_stage(fleet.board, "kernel-search", search)
    winner = run.output("s")["best_baseline"]
    page.goto(f"/runs/{run.id}/views/s")
    expect(page.locator("#view")).to_contain_text(f"The baseline {winner['name']} wins")
    section(page, "Winner").get_by_role("link").click()
    expect(section(page, "Source of")).to_contain_text(winner["candidate"]["source"])
