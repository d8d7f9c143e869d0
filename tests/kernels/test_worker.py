"""A kernel as an ordinary role."""

import json

import psutil
import pytest

from dispatch import BadInput
from dispatch.views import Figure, ViewRequest
from tests.kernels.support import DATASET, EXAMPLES, EXPECTED, features, near, one_stage, sample
from tests.support.waiting import is_alive, until
from workers.base.answers import EVIDENCE_SCHEMA
from workers.kernels import (
    EvaluationRecord,
    GaussianProcessEvaluator,
    KernelExecutor,
    Limits,
    Task,
    VerificationPolicy,
)
from workers.kernels.cache import MemoryRecords
from workers.kernels.data.datasets import parse_dataset
from workers.kernels.results.report import write_report
from workers.kernels.results.stage import stage_results
from workers.kernels.results.view import view
from workers.kernels.scorer import Scorer
from workers.kernels.worker import KernelConfig, KernelWorker
from workers.pipelines.outputs import run_record

QUICK = {"data": DATASET, "stress": False, "plot": False}
LINE = {"x": [[0], [1], [2]], "y": [0, 1, 2]}


def given(candidate):
    return {"inputs": {"candidate": candidate.as_file()}}


def hosts():
    return [
        each for each in psutil.Process().children(recursive=True) if "host.py" in "".join(_words(each)[-1:])
    ]


def _words(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


@pytest.mark.parametrize("mode", ["live", "mock", "dry-run"])
def test_the_example_fans_out_in_every_mode(fleet, mode):
    run = fleet.submit(EXAMPLES / "kernels/workflow.yaml", EXAMPLES / "kernels/runtime-map.yaml", mode=mode)
    assert run.wait(240).status == ("planned" if mode == "dry-run" else "completed")
    if mode != "dry-run":
        verdicts = {each["name"]: each for each in run.output("score")}
        assert [each["accepted"] for each in verdicts.values()] == [mode == "live"] * 3 + [False]
    if mode == "live":
        assert verdicts["trend_and_cycle"]["score"] > verdicts["smooth"]["score"]
        assert verdicts["not_a_kernel"]["failed_check"] == "randomized_psd"
        ranking, words, *figures = view(ViewRequest(fleet, run, run.card("score")))
        assert (ranking.title, words.text.partition(" with")[0]) == ("Ranking", "trend_and_cycle wins")
        assert [block.title for block in figures] == ["Score against runtime", "Forecast: trend_and_cycle"]


def test_the_mauna_loa_example_plots_twenty_years_ahead(fleet):
    folder = EXAMPLES / "kernels/mauna-loa"
    run = fleet.submit(folder / "workflow.yaml", folder / "runtime-map.yaml")
    run.wait(240)
    assert round(run.output("forecast")["grid_score"], 3) == -117.023
    plot = json.loads(run.artifact("forecast", "plot.json"))
    assert (round(plot["x"][-1]), plot["labels"]) == (2022, ["year", "ppm"])
    assert 390 < plot["mean"][-1] < 410
    assert plot["deviation"][-1] > 10 * plot["deviation"][100]
    blocks = view(ViewRequest(fleet, run, run.card("forecast")))
    assert [block.title for block in blocks if isinstance(block, Figure)] == ["Forecast: textbook"]


def test_results_are_reused_by_content_dataset_and_evaluator(fleet):
    candidate = sample("valid_spectral")

    def evaluate(which=candidate, **changes):
        return one_stage(fleet, "kernel", QUICK | changes, given(which)).output("s")

    first = evaluate()
    renamed = evaluate(other := candidate.model_copy(update={"name": "renamed"}))
    assert first["grid_score"] == near(EXPECTED["candidates"]["candidates/valid_spectral.json"]["score"])
    assert (first["cached"], renamed["cached"], renamed["score"]) == (False, True, first["score"])
    assert renamed["evidence"]["candidate_id"] == renamed["evaluation"]["candidate_id"] == other.candidate_id
    assert not evaluate(cache=False)["cached"]
    for changed in (
        evaluate(options={"noise": 0.5}),
        evaluate(data=str(EXAMPLES / "kernels/data.csv"), options={"y": "level"}),
        evaluate(candidate.with_parameters({"count": 8, "step": 0.7})),
    ):
        assert not changed["cached"]
        assert changed["score"] != first["score"]


def test_a_time_limit_and_an_evaluator_without_a_key_are_not_remembered():
    class Doubled(GaussianProcessEvaluator):
        def evaluate(self, candidate, dataset):
            return EvaluationRecord(candidate_id=candidate.candidate_id, score=2)

    executor, lasting = KernelExecutor(Limits(timeout_seconds=0.05)), MemoryRecords()
    scorer = Scorer(
        executor, VerificationPolicy(), Task(parse_dataset(LINE, ""), "A line.", Doubled(executor)), lasting
    )
    assert scorer.verify(sample("invalid_endless_loop"), stressed=True).ran_out_of_time
    assert scorer.evaluate(sample("valid_spectral")).score == 2
    assert list(lasting.scan()) == []


def test_a_tuned_candidate_is_handed_on_to_other_data(fleet):
    candidate = features("return np.sin(parameters['rate'] * x)", rate=0.3, idle=1.0)
    stages = [
        {"id": "tune", "role": "tuner", **given(candidate)},
        {"id": "again", "role": "scorer", "inputs": {"candidate": "tune.output", "data": LINE}},
    ]
    roles = {
        "tuner": {"adapter": "kernel", "config": QUICK | {"action": "tune", "budget": 4, "adaptive": 2}},
        "scorer": {"adapter": "kernel", "config": {"stress": False}},
    }
    run = fleet.submit({"stages": stages}, {"roles": roles})
    run.wait(240)
    tuned, again = run.output("tune"), run.output("again")
    assert tuned["score"] >= tuned["tuning"]["halton_score"] > tuned["tuning"]["initial_score"]
    assert tuned["tuning"]["unused_parameters"] == ["idle"]
    assert (again["candidate_id"], again["evaluation"]["metadata"]["n"]) == (tuned["candidate_id"], 3)
    assert "These parameters have no effect: idle." in str(view(ViewRequest(fleet, run, run.card("tune"))))
    with pytest.raises(BadInput, match="--stage: tune, again"):
        stage_results(run)


def test_a_rejection_is_the_feedback_of_a_revise_loop(fleet, tmp_path):
    bad, good = features("return np.log(x)").as_file(), features("return x").as_file()
    (tmp_path / "author.py").write_text(
        f"def write(card):\n    return {good} if 'not finite' in card.inputs.get('feedback', '') else {bad}\n"
    )
    stages = [
        {"id": "write", "role": "author"},
        {"id": "check", "role": "checker", "revise": {"stage": "write", "max": 1}},
    ]
    roles = {
        "author": {"adapter": "function", "config": {"function": f"{tmp_path}/author.py:write"}},
        "checker": {"adapter": "kernel", "config": {"stress": False}},
    }
    run = fleet.submit({"stages": stages}, {"roles": roles})
    run.wait(240)
    assert run.output("check") == good


def test_a_target_that_nobody_named_is_not_guessed(fleet):
    with pytest.raises(BadInput, match="as in --y level"):
        one_stage(fleet, "kernel", {"data": str(EXAMPLES / "kernels/data.csv")}, mode="dry-run")


def test_a_card_can_name_only_files_of_its_folder(fleet):
    config = {"candidates": str(EXAMPLES / "kernels/candidates")}
    run = one_stage(fleet, "kernel", config, {"for_each": [DATASET, {"name": "no_source"}]})
    errors = [card.error.message for card in run.cards(parent="s")]
    assert "unknown candidate file" in errors[0]
    assert "source: is required" in errors[1]


def test_a_report_keeps_a_candidates_text_as_text(fleet, tmp_path):
    (data := tmp_path / "data.csv").write_text("$\\oops{<b>$,y\n0,0\n1,1\n2,2\n")
    items = [
        features("raise ValueError('<script>alert(1)</script>')", "raises").as_file(),
        features("return x").as_file(),
    ]
    run = one_stage(fleet, "kernel", {"data": str(data), "stress": False}, {"for_each": items})
    write_report(run, stage_results(run), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert page.count("data:image/svg+xml") == 1


def test_warm_processes_serve_card_after_card_and_cancel_ends_a_candidate(fleet):
    before = {each.pid for each in hosts()}
    one_stage(fleet, "kernel", {"stress": False}, given(features("return 3 * x")))
    assert {each.pid for each in hosts()} & before

    config = {"execution": {"cpu_seconds": 200, "timeout_seconds": 200}}
    run = fleet.submit(
        {"stages": [{"id": "s", "role": "r", **given(sample("invalid_endless_loop"))}]},
        {"roles": {"r": {"adapter": "kernel", "config": config}}},
    )

    def looping():
        for each in hosts():
            try:
                if each.rlimit(psutil.RLIMIT_CPU)[0] == 200:
                    return each
            except psutil.Error:
                continue

    child = until(looping)
    assert run.cancel().status == "cancelled"
    until(lambda: not is_alive(child.pid))


def test_doctor_is_told_the_isolation(executor):
    assert KernelWorker.diagnose() == [
        ("kernel isolation", bool(executor.isolation.bubblewrap), str(executor.isolation))
    ]


@pytest.mark.parametrize("is_evidence", [False, True])
def test_an_agents_try_in_a_revise_loop_is_a_candidate(fleet, is_evidence):
    candidate = features("return x", "agents").as_file()
    evidence = {"schema_version": EVIDENCE_SCHEMA, "summary": "Done.", "fields": {"candidate": candidate}}
    output = evidence if is_evidence else run_record(output=json.dumps(candidate))
    tried = {"summary": "Done.", "output": output, "artifacts": {}}
    run = one_stage(fleet, "kernel", {"stress": False}, {"params": {"candidate": tried}})
    assert run.output("s")["name"] == "agents"


def test_runs_share_a_runner_only_while_none_of_the_users_code_runs_in_it():
    def shares(**config):
        return KernelWorker(None, KernelConfig(**config), None).shares_runners

    assert shares(baselines=["standard"])
    assert not shares(task="mine")
    assert not shares(baselines=["mine"])
