"""The tool loop and the rules of a search, away from the fleet."""

import json
import math
import random
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given, strategies as st

from dispatch import Refused, parse
from tests.kernels.support import DATASET, features, leaf, sample, tree
from workers.kernels import EvaluationRecord, KernelExecutor, KernelFailure, NoveltyPolicy, run_task
from workers.kernels.cache import MemoryRecords
from workers.kernels.policies import NICHES
from workers.kernels.records import EvidenceRecord, Formulation
from workers.kernels.results.archive import Archive, Entry, ranking
from workers.kernels.scorer import Scorer, policy_for
from workers.kernels.search.conversation import Conversation
from workers.kernels.search.evolution import choose_model, elites, plan_next
from workers.kernels.search.novelty_tools import NoveltyTools
from workers.kernels.search.selection import with_selection_score
from workers.kernels.search.settings import Bandit, Campaign, Tables
from workers.kernels.search.tools import Tools
from workers.kernels.tasks import load_task
from workers.llm import AssistantReply, ModelConfig, RequestedTool, resolve_model

IDEA = dict.fromkeys(Formulation.model_fields, "Stated.") | {"construction_niche": "input_geometry"}
RECENT = RequestedTool("id", "query_archive", {"view": "recent"})


class Script:
    offline = True

    def __init__(self, *turns):
        self.turns, self.asked = turns, []

    def complete(self, messages, tools, system_prompt):
        self.asked.append(messages)
        turn = sum(message["role"] == "assistant" for message in messages)
        return AssistantReply(tool_calls=self.turns[min(turn, len(self.turns) - 1)])


@pytest.fixture
def task(executor):
    return load_task("dataset", executor, {"data": DATASET})


def toolbox(kind, executor, task):
    tools = kind(Scorer(executor, policy_for(task, 0), task), Archive(MemoryRecords()), "c")
    return lambda tool, **arguments: tools.answer(RequestedTool("id", tool, arguments))


@pytest.mark.parametrize(
    ("campaign", "outcome"),
    [({"max_rounds": 3}, ["max_rounds", 3, 6]), ({"max_tool_calls": 3}, ["max_tool_calls", 2, 3])],
)
def test_budgets_end_a_conversation(task, campaign, outcome):
    (held,) = run_task(task, Script([RECENT, RECENT]), campaign=campaign)["conversations"]
    assert [held["ended_by"], held["rounds"], held["tool_calls"]] == outcome


def test_the_models_mistakes_come_back_as_errors(task):
    candidate = sample("invalid_not_psd")
    which = {"candidate_id": candidate.candidate_id}
    calls = [
        RequestedTool("1", "verify_candidat", which),
        RequestedTool("2", "query_archive", malformed_arguments="{oops"),
        RequestedTool("3", "query_archive", {"view": "all"}),
        RequestedTool("4", "verify_candidate", which),
        RequestedTool("5", "submit_candidate", candidate.as_file() | {"origin": "baseline"}),
        RequestedTool("6", "submit_candidate", candidate.as_file() | {"parameters": {"a": math.nan}}),
        RequestedTool("7", "submit_candidate", candidate.as_file() | {"source": "\ud800"}),
        RequestedTool("8", "submit_candidate", candidate.as_file()),
        RequestedTool("9", "verify_candidate", which),
        RequestedTool("10", "evaluate_candidate", which),
    ]
    model = Script(calls, [])
    assert run_task(task, model)["best"] is None
    answers = [json.loads(message["content"]) for message in model.asked[1][2:]]
    assert [answer["ok"] for answer in answers] == [False] * 7 + [True, True, False]
    assert 'Did you mean "verify_candidate"?' in answers[0]["error"]
    assert "one JSON object" in answers[1]["error"]
    assert "tier 1 or 2" in answers[-1]["error"]


def test_calls_that_a_crash_left_unanswered_are_answered_on_resume(executor, task, monkeypatch):
    archive, model = (
        Archive(MemoryRecords()),
        Script([RECENT, RequestedTool("2", "submit_candidate", features("return x").as_file())], []),
    )

    def hold():
        return Conversation("c", Scorer(executor, policy_for(task, 0), task), archive, Campaign()).run(
            model, "m", []
        )

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Archive, "add", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        hold()
    assert (hold()["tool_calls"], len(archive.entries()), len(model.asked)) == (2, 1, 2)


def test_a_rejected_baseline_stops_the_search_before_any_model_call(task):
    with pytest.raises(KernelFailure, match='baseline "valid_unverified" is rejected'):
        run_task(task, model := Script([]), baselines=[tree(leaf("rbf")), sample("valid_unverified")])
    assert model.asked == []


def test_only_an_offline_model_runs_unsandboxed_unasked(task):
    model, executor = Script([]), KernelExecutor(sandbox=False)
    assert (
        run_task(task, {"provider": "scripted", "replies": ["No."]}, executor)["conversations"][0][
            "last_words"
        ]
        == "No."
    )
    model.offline = False
    with pytest.raises(Refused, match="without a sandbox"):
        run_task(task, model, executor)
    run_task(task, model, executor, allow_unsandboxed=True)
    assert len(model.asked) == 1


def test_novelty_mode_from_formulation_to_score(executor, tmp_path):
    task = load_task("black-box", executor, {"novelty": True, "episodes": 1, "regret": False})
    call = toolbox(NoveltyTools, executor, task)
    source = "def transform_point(x, parameters):\n    return parameters['gain'] * x\n"

    assert "psd_argument" in call("propose_formulation", **IDEA | {"psd_argument": " "})["error"]
    assert (
        "construction_niche" in call("propose_formulation", **IDEA | {"construction_niche": "other"})["error"]
    )
    idea = {"formulation_id": call("propose_formulation", **IDEA)["formulation_id"]}
    program = {"name": "scaled", "contract": "input_transform", "source": source, **idea}
    assert (
        "closure"
        in call(
            "submit_candidate", **tree(leaf("rbf")).model_dump(include={"name", "contract", "source"}), **idea
        )["error"]
    )

    space = {"gain": {"lower": 0.5, "upper": 2, "scale": "log"}, "idle": {"lower": 0, "upper": 1}}
    draft = {
        "draft_id": call(
            "stage_candidate", **program, initial_parameters={"gain": 1.0}, parameter_space=space
        )["draft_id"]
    }
    assert call("verify_staged_candidate", **draft)["tier"] == 2
    tuned = call("optimize_parameters", **draft, budget=2, adaptive=1)
    assert (tuned["unused_parameters"], tuned["trial_count"]) == (["idle"], 3)
    assert not call("evaluate_parameters", **draft, parameters={"gain.x": 1})["ok"]
    trial = call("evaluate_parameters", **draft, parameters={"gain": 1.0})
    which = {
        "candidate_id": call("submit_staged_candidate", **draft, trial_id=trial["trial_id"])["candidate_id"]
    }

    # At a gain of one this is the reference Matern kernel.
    record = call("evaluate_candidate", **which)
    assert record["metadata"]["quality_descriptors"]["novelty_band"] == "duplicate"
    assert record["score"] == pytest.approx(-record["metadata"]["mean_crps"] - 0.1)
    assert call("inspect_candidate", **which)["candidate"]["psd_argument"] == "Stated."
    child = program | {"source": source + "# Tuned.\n", "parents": [which["candidate_id"]]}
    assert "change more than parameters" in call("submit_candidate", **child, parameters={"gain": 2})["error"]


def test_drafts_and_trials_reach_the_archive_file(executor, tmp_path):
    task = load_task("dataset", executor, {"data": DATASET, "novelty": True})

    class Stager(Script):
        def complete(self, messages, tools, system_prompt):
            last = json.loads(messages[-1]["content"]) if len(messages) > 1 else {}
            if last.pop("ok", True) is False:
                return AssistantReply("Done.")
            name, arguments = ("propose_formulation", IDEA)
            if "formulation_id" in last:
                name, arguments = (
                    "stage_candidate",
                    features("return 1 / 0").model_dump(include={"name", "contract", "source"}) | last,
                )
            elif "draft_id" in last:
                name, arguments = "evaluate_parameters", last | {"parameters": {}}
            return AssistantReply(tool_calls=[RequestedTool("id", name, arguments)])

    run_task(task, Stager(), archive=tmp_path / "a.sqlite")
    with closing(sqlite3.connect(tmp_path / "a.sqlite")) as database:
        joined = "SELECT score FROM parameter_trials JOIN candidate_drafts USING (draft_id), formulations"
        assert database.execute(joined).fetchall() == [(-math.inf,)]


def test_novelty_is_measured_against_earlier_discoveries_too(executor, task):
    call, found = toolbox(Tools, executor, task), []
    for scale in (1, 2):
        which = {
            "candidate_id": call("submit_candidate", **features(f"return {scale} * np.sin(9 * x)").as_file())[
                "candidate_id"
            ]
        }
        call("verify_candidate", **which)
        found.append(call("evaluate_candidate", **which))
    assert found[0]["metadata"]["functional_novelty"] > 0.15
    assert found[1]["metadata"]["functional_novelty"] == pytest.approx(0, abs=1e-9)
    assert found[1]["metadata"]["nearest_kernel"] == found[0]["candidate_id"]


def episodes(crps, condition=1.0, **metadata):
    tasks = [{"task": name, "crps": value} for name, value in crps.items()]
    return EvaluationRecord(
        candidate_id="", score=-0.5, condition_number=condition, metadata={"tasks": tasks, **metadata}
    )


def test_the_selection_score():
    regret = {"regret_auc": 0.8, "final_regret": 0.5}
    baselines = [episodes({"a:0": 0.5, "b:0": 2.0}, bo=regret), episodes({"a:0": 0.9, "b:0": 1.0})]
    own = {"a:0": 0.4, "b:0": 1.0}
    assert with_selection_score(episodes(own), baselines, 0.04, None).selection_score == pytest.approx(0.1)
    penalised = with_selection_score(episodes(own, 1e6), baselines, 0.04, NoveltyPolicy())
    assert (penalised.score, penalised.selection_score) == pytest.approx((-0.55, 0.1 - 0.02 - 0.05 * 0.5))
    with_regret = episodes(own, bo={"regret_auc": 0.4, "final_regret": 0.4})
    assert with_selection_score(with_regret, baselines, 1, None).selection_score == pytest.approx(
        0.055 + 0.15 + 0.02
    )
    assert with_selection_score(episodes(own), [], 1, None).selection_score == -0.5


def entry(number, score, runtime=1.0, accepted=True, niche="open_ended"):
    candidate = features("return x", f"k{number}")
    evidence = EvidenceRecord(
        candidate_id="", tier=1 + accepted, accepted=accepted, checks=[], contract="feature_map"
    )
    described = {"quality_descriptors": {"construction_niche": niche}}
    return Entry(
        candidate,
        evidence,
        EvaluationRecord(candidate_id="", score=score, runtime_seconds=runtime, metadata=described),
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.booleans()), max_size=8))
def test_the_frontier_is_the_accepted_that_nothing_dominates(points):
    for row in ranking(entry(number, *point) for number, point in enumerate(points)):
        own = row["score"], row["runtime_seconds"]
        is_dominated = any(ok and s >= own[0] and t <= own[1] and (s, t) != own for s, t, ok in points)
        assert row["on_frontier"] == (row["accepted"] and not is_dominated)


def test_evolution_fills_empty_niches_and_mostly_revises_the_best_elites():
    entries = [entry(number, number, niche=niche) for number, niche in enumerate(NICHES[:6])]
    entries += [entry(7, -1, niche=NICHES[0]), entry(8, 99, accepted=False)]
    assert [each.candidate.name for each in elites(entries)] == ["k5", "k4", "k3", "k2", "k1", "k0"]
    plans = [plan_next(entries, [], random.Random(seed)) for seed in range(1000)]
    assert {plan.niche for plan in plans} == {NICHES[6]}
    assert all(len(plan.inspirations) == 3 and plan.parent not in plan.inspirations for plan in plans[:50])
    parents = Counter(plan.parent and plan.parent.selection_score >= 3 for plan in plans)
    assert [parents[each] / 1000 for each in (None, False)] == pytest.approx(
        [0.35, 0.65 * 0.35 / 2], abs=0.04
    )


def test_thompson_sampling_comes_to_prefer_the_better_model():
    rng, results = random.Random(0), []
    for _ in range(60):
        model = choose_model([1, 1, 1], [each for each, _ in results], results, Bandit(), rng)
        results.append((model, [rng.gauss(0, 1), rng.gauss(4, 1), None][model]))
    chosen = [model for model, _ in results]
    assert sorted(chosen[:6]) == [0, 0, 1, 1, 2, 2]
    assert chosen.count(1) > 40


def test_members_inherit_a_connection_but_never_another_providers_key():
    llm = {"model": "m", "base_url": "http://127.0.0.1:1/v1", "api_key_env": "LOCAL_KEY", "max_retries": 1}
    tables = parse(
        Tables, {"llm": llm, "ensemble": [{"model": "a"}, {"model": "b", "provider": "anthropic"}]}
    )
    same, other = map(ModelConfig.model_validate, tables.models(lambda model: resolve_model(model, {}, {})))
    assert (same.base_url, same.api_key_env, same.timeout_seconds) == (llm["base_url"], "LOCAL_KEY", 180)
    assert (other.base_url, other.api_key_env) == ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY")
    assert other.max_retries == 1
