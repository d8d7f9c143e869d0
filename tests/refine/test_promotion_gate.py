"""Verdicts, the gate, budgets and failures, with listed variants as the proposer."""

import json
import shlex
import xml.etree.ElementTree as xml

import pytest

from dispatch import BadInput, Refused
from dispatch.views import Diff, Figure, Graph, ViewRequest
from workers.evaluation.config.loader import load_config
from workers.meta_harness.refine.view import latest, view

ALL = {"prompt": "apples pears plums\n", "note": "names <b>all</b> | [x](y)"}
SOME = {"prompt": "apples\n"}


def test_a_promotion_waits_for_an_approval_of_that_candidate_and_later_stages_get_it(study_with_charts):
    study = study_with_charts
    study.configure({"variants": [SOME, ALL]})
    study.project.write("use.py", "def use(card):\n    return card.folder('best').read_text()")
    run = study.submit(
        {"user": {"adapter": "function", "config": {"function": "use.py:use"}}},
        [{"id": "use", "role": "user", "folders": {"best": "refine.artifacts.adapter"}}],
    )
    gate, standing = run.card("refine"), latest(run, "refine")
    assert (run.poll().needs_person, gate.queue, standing.promoted) == (["refine"], "meta-harness", False)
    assert gate.details["diff"][-2:] == ["-Answer.", "+apples pears plums"]
    assert "\n-Answer.\n+apples pears plums\n" in study.project.run("show", run.id, "refine").stdout
    assert "96.5% interval" in gate.details["evidence"]
    assert gate.subject == standing.candidate("r1-2").hash
    assert run.artifact("refine/finalist", "finalist/ADAPTER.md") == b"apples pears plums\n"
    with pytest.raises(Refused, match="something other"):
        run.approve("refine", subject=standing.candidate("r1-1").hash)
    with pytest.raises(BadInput, match="fresh held-out"):
        run.reject("refine", needs_changes=True)

    run.reject("refine", by="ann", note="not yet")
    assert [card.state for card in run.wait(250).cards] == ["failed", "blocked"]
    assert run.artifact("refine", "adapter") == b"Answer.\n"

    calls = study.calls
    run.retry()
    assert run.wait(250).needs_person == ["refine"] and latest(run, "refine").decision is None
    run.approve("refine", by="ann", subject=gate.subject)
    assert run.wait(250).status == "completed" and study.calls == calls
    result = run.output("refine")
    assert (result["promoted"], result["decision"]["by"], result["decision"]["hash"]) == (
        True,
        "ann",
        gate.subject,
    )
    assert run.output("use") == "apples pears plums\n"

    report = run.artifact("refine", "report.md").decode()
    assert "  - r1-2: 1.000, won" in report and r"names \<b\>all\</b\> \| \[x\](y)" in report
    assert "| Candidate | Parent | Outcome | Tasks | Score | Lead over parent | Cost | Note |" in report
    assert xml.fromstring(run.artifact("refine", "score-by-round.svg")).tag.endswith("svg")
    shown = view(ViewRequest(study.board, run, run.card("refine")))
    assert {Diff, Figure, Graph} <= set(map(type, shown)) and "Promoted by ann" in shown[0].text


def test_a_later_stage_takes_the_approved_params(study):
    study.configure({"grid": {"hint": ["apples pears plums"]}})
    user = {"agent": "agent.py:run", "params": {"calls": str(study.calls_file)}}
    stage = {
        "id": "use",
        "role": "user",
        "params": {"topic": "plums", "question": "Ripe?", "answer": "Yes."},
        "folders": {"adapter": "refine.artifacts.adapter"},
        "inputs": {"agent_params": "refine.output.params"},
    }
    roles = {
        "user": {"adapter": "pipeline", "config": user},
        "evaluator": {"adapter": "eval", "config": {"config": "run.yaml", "limit": 1}},
    }
    run = study.submit(roles, [stage, stage | {"id": "measure", "role": "evaluator", "params": {}}])
    assert latest(run, "refine").params == {}
    run.approve("refine")
    assert run.wait(250).status == "completed"
    assert run.output("use")["output"] == "Yes."
    assert run.output("measure")["mean_score"] == 1


def test_a_cancelled_refinement_does_not_wait_for_approval(study):
    run = study.refine({"variants": [ALL]})

    def headline():
        return view(ViewRequest(study.board, run, run.card("refine")))[0].text

    assert headline().endswith("waits for approval.")
    run.cancel()
    run.wait(250)
    assert "Not promoted, as the refinement was cancelled" in headline()
    assert b"waits" not in run.artifact("refine/finalist", "report.md")


def test_without_a_finalist_the_held_out_tasks_stay_unused(study):
    run = study.refine({"variants": [{"prompt": "cherries"}]})
    result = run.output("refine")
    assert (result["verdict"], result["promoted"], result["evidence"]) == ("no_gain", False, None)
    assert not any("heldout" in call for call in study.calls)
    assert run.artifact("refine", "finalist/ADAPTER.md") == b"Answer.\n"


def test_used_held_out_tasks_are_warned_of_and_only_another_finalist_widens_the_interval(study):
    first = study.refine({"variants": [SOME]})
    assert (first.output("refine")["verdict"], first.output("refine")["warnings"]) == ("inconclusive", [])
    assert first.artifact("refine", "finalist/ADAPTER.md") == b"apples\n"
    calls = study.calls
    again = study.submit().output("refine")
    assert first.id in again["warnings"][0] and again["evidence"] == first.output("refine")["evidence"]
    assert study.calls == calls
    other = study.refine({"variants": [{"prompt": "pears"}]}).output("refine")
    assert other["evidence"]["confidence"] == pytest.approx(0.9925)


def test_a_grid_varies_params_and_the_finalist_exports_them(study):
    run = study.refine(
        {"grid": {"agent.params.hint": ["pears", "apples"]}}, adapter="none", cluster_by="topic"
    )
    result = run.output("refine")
    assert [each["note"] for each in result["candidates"][1:]] == [
        "agent.params.hint=pears",
        "agent.params.hint=apples",
    ]
    assert json.loads(run.artifact("refine", "finalist/agent-params.json")) == {"hint": "apples"}
    assert '+  "hint": "apples"' in result["diff"]
    assert result["evidence"]["tasks"] == 3 and "too few" in result["warnings"][0]
    [override] = shlex.split(result["warnings"][-1].partition("overrides: ")[2])
    assert load_config("run.yaml", [override]).agent.params["hint"] == "apples"


def test_the_search_stops_where_only_the_confirmations_share_is_left(study):
    study.configure({"variants": [SOME, ALL]}, {"price": 0.1}, candidates=1, max_rounds=2)
    run = study.submit(budget_usd=2)
    assert run.card("refine").error.code == "BUDGET_TOO_SMALL" and len(study.calls) == 5

    # The baseline, one round and the confirmation cost 3.2; a second round would need 0.8 more.
    run.retry(budget_usd=3.9)
    assert run.wait(250).cost_usd == pytest.approx(3.2)
    result = run.output("refine")
    assert (result["stop_reason"], result["finalist"], result["evidence"]["tasks"]) == ("budget", "r1-1", 8)
    assert result["spending"]["confirmation"] == {"cards": 16, "usd": pytest.approx(1.6)}
    assert study.submit(mode="dry-run").output("refine")["forecast"]["estimated_cost_usd"] == pytest.approx(
        4.0
    )


def test_a_stated_price_keeps_the_budget_for_an_agent_that_reports_no_cost(study):
    study.configure({"variants": [SOME]}, {"price": None}, cost_per_trial_usd=0.1)
    view = study.submit(budget_usd=3.5).poll()
    assert (view.status, view.cost_usd) == ("completed", pytest.approx(3.2))


def test_lost_trials_are_not_scored_and_a_retry_runs_only_them(study):
    outage = study.calls_file.with_name("outage")
    outage.touch()
    run = study.refine({"variants": [{"prompt": "apples outage"}]})
    assert run.card("refine").error.code == "TRIALS_LOST"
    outage.unlink()
    run.retry()
    run.wait(250)
    assert run.output("refine")["candidates"][1]["score"] == 0.5
    assert len(study.calls) == 8 + 5 + 8 + 16


def test_a_workers_bad_input_is_a_lost_trial_and_not_the_candidates_zero(study):
    study.project.write(
        "actor.py",
        """
        from dispatch import Failed, Worker

        class Actor(Worker):
            def submit(self, card):
                return Failed("BAD_INPUT", "the shared disk is missing")
        """,
    )
    config = study.configure({"variants": [SOME]})
    refiner = {"adapter": "refine", "config": {"config": config.name, "overrides": ["agent={role: actor}"]}}
    study.project.write(
        "tasks.jsonl", (config.parent / "tasks.jsonl").read_text().replace('"question"', '"prompt"')
    )
    run = study.submit({"refiner": refiner, "actor": {"module": "actor.py:Actor", "mode": "live"}})
    error = run.card("refine").error
    assert error.code == "TRIALS_LOST" and "shared disk" in error.message


def test_a_baseline_that_always_crashes_stops_the_search_until_it_is_overruled(study):
    study.project.write("prompt.md", "crash")
    run = study.refine({"variants": [SOME]})
    assert "cannot handle" in run.card("refine").error.message and len(study.calls) == 5
    run.retry(errors=True, refresh=True)
    assert run.wait(250).cards[0].error.code == "BASELINE_FAILS" and len(study.calls) == 10
    run.retry()
    run.wait(250)
    assert run.output("refine")["finalist"] == "r1-1"


def test_a_mock_rehearses_every_step_and_leaves_no_mark_on_the_held_out_tasks(study):
    study.project.write("propose.py", "def propose(request):\n    raise SystemExit")
    study.configure({"function": "propose.py:propose"})
    result = study.submit(mode="mock").output("refine")
    assert ([each["status"] for each in result["candidates"]], result["promoted"]) == (
        ["baseline", "lost"],
        False,
    )
    assert study.calls == [] and not list(study.board.records("refine-held-out"))


def test_a_recorded_refinement_replays_offline(study):
    study.project.write("propose.py", "def propose(request):\n    return request.prompt + 'apples'")
    live = study.refine({"function": "propose.py:propose"})
    replay_map, calls = live.export_fixtures("fixtures"), study.calls
    replay = study.board.submit({"stages": [{"id": "refine", "role": "refiner"}]}, replay_map)
    assert replay.wait(250).status == "completed" and study.calls == calls
    for part in ("candidates", "evidence"):
        assert replay.output("refine")[part] == live.output("refine")[part]
