import asyncio
import threading
from dataclasses import dataclass
from datetime import datetime

import pytest

from workers.meta_harness import (
    HarnessCandidate,
    TrialRecord,
    evaluate_harness_candidate,
    run_harness_study,
    run_meta_harness,
)


def scored(candidate):
    return [TrialRecord.finished("task", reward=candidate.value / 100)]


def best(current, candidates, assessment):
    return max([current, *candidates], key=lambda trials: trials.records[0].reward).candidate


CALLBACKS = {
    "propose": lambda now, _: [HarnessCandidate(f"{now.candidate_id}+{n}", now.value + n) for n in (1, 2)],
    "evaluate": scored,
    "assess": lambda current, candidates: current.candidate.value,
    "select": best,
    "refine": lambda chosen, _: HarnessCandidate(f"{chosen.candidate_id}r", chosen.value + 10),
    "stop": lambda finished: False,
}


def loop(**changes):
    return asyncio.run(
        run_meta_harness(**{"initial": HarnessCandidate("a", 0), "max_rounds": 3, **CALLBACKS, **changes})
    )


def study(evaluate, count=3, **more):
    first, *others = (HarnessCandidate(f"c{n}", n) for n in range(count))
    return asyncio.run(
        run_harness_study(
            baseline=first, candidates=others, evaluate=evaluate, assess=lambda *_: "ok", **more
        )
    )


def test_rounds_reuse_the_current_trials_and_the_last_never_refines():
    evaluated, assessments = [], []
    result = loop(
        evaluate=lambda each: evaluated.append(each.value) or scored(each),
        propose=lambda now, last: assessments.append(last) or CALLBACKS["propose"](now, last),
    )
    assert sorted(evaluated) == [0, 1, 2, 12, 13, 14, 24, 25, 26]
    assert assessments == [None, 0, 12]
    assert [each.round_index for each in result.rounds] == [1, 2, 3]
    assert (result.stop_reason, result.selected.candidate.value) == ("max_rounds", 26)
    assert result.rounds[0].study.baseline is result.initial


def test_the_stop_condition_wins_on_the_last_round():
    assert loop(stop=lambda finished: finished.round_index == 3).stop_reason == "stop_condition"


@pytest.mark.parametrize("name", CALLBACKS)
def test_any_callback_may_be_async(name):
    async def later(*arguments):
        return CALLBACKS[name](*arguments)

    result = loop(**{name: later})
    assert (len(result.rounds), result.selected.candidate.value) == (3, 26)


def test_blocking_evaluations_run_together_and_keep_their_order():
    everyone = threading.Barrier(17, timeout=60)

    def evaluate(candidate):
        everyone.wait()
        yield from scored(candidate)

    assert [each.candidate.value for each in study(evaluate, 17).candidates] == list(range(1, 17))


def test_async_evaluations_run_together_up_to_the_limit():
    running, peaks = set(), []

    async def evaluate(candidate):
        running.add(candidate)
        await asyncio.sleep(0)
        peaks.append(len(running))
        running.remove(candidate)
        return scored(candidate)

    study(evaluate, 9, concurrency=4)
    assert max(peaks) == 4


def test_a_concurrency_of_one_evaluates_in_order_on_the_callers_thread():
    seen = []
    study(lambda each: seen.append((each.value, threading.get_ident())) or scored(each), concurrency=1)
    assert seen == [(n, threading.get_ident()) for n in range(3)]


def test_an_exception_keeps_the_rounds_so_far_and_the_evaluations_under_way():
    async def evaluate(candidate):
        await asyncio.sleep(0)
        if candidate.value == 13:
            raise ConnectionError("quota")
        await asyncio.sleep(0.01)
        return scored(candidate)

    with pytest.raises(ConnectionError) as caught:
        loop(evaluate=evaluate)
    partial = caught.value.partial_result
    assert (partial.stop_reason, len(partial.rounds), partial.selected.candidate.value) == ("error", 1, 2)
    assert sorted(each.candidate.value for each in caught.value.finished_trials) == [0, 1, 2, 12, 14]


def test_failed_trials_and_other_runtimes_records_are_kept():
    @dataclass
    class Lifecycle:
        trial_id: str

    failed = TrialRecord.finished("crashes", error="boom")
    as_json = TrialRecord.finished("other", reward=1).model_dump(mode="json") | {"world": {"steps": 3}}
    foreign = Lifecycle("theirs")
    trials = asyncio.run(
        evaluate_harness_candidate(HarnessCandidate("a", 0), evaluate=lambda _: [failed, foreign, as_json])
    )
    assert trials.records[:2] == (failed, foreign)
    assert (failed.reward, trials.records[2].reward) == (0, 1)
    assert trials.records[2].model_dump(mode="json") == as_json


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"max_rounds": 0}, ValueError, "max_rounds"),
        ({"concurrency": 0}, ValueError, "concurrency"),
        ({"evaluate": lambda _: []}, ValueError, "at least one TrialRecord"),
        ({"evaluate": lambda each: scored(each) * 2}, ValueError, "trial_id must be unique"),
        ({"evaluate": lambda _: [0.5]}, TypeError, "TrialRecord"),
        ({"evaluate": lambda _: [{"reward": 1}]}, TypeError, "TrialRecord"),
        ({"evaluate": lambda each: scored(each)[0]}, TypeError, "a list of"),
        ({"evaluate": lambda _: next(iter([]))}, RuntimeError, "StopIteration"),
        ({"propose": lambda *_: []}, ValueError, "at least one candidate"),
        ({"propose": lambda now, _: [now]}, ValueError, 'repeats "a"'),
        ({"propose": lambda *_: [HarnessCandidate("b", 1)]}, ValueError, 'repeats "b"'),
        ({"propose": lambda *_: [HarnessCandidate(" ", 1)]}, ValueError, "blank"),
        ({"propose": lambda *_: ["b"]}, TypeError, "a proposal"),
        ({"select": lambda current, *_: current}, TypeError, "the selection"),
        ({"select": lambda *_: HarnessCandidate("z", 1)}, ValueError, 'chose "z"'),
        ({"refine": lambda chosen, _: chosen}, ValueError, "the refinement repeats"),
        ({"refine": lambda *_: None}, TypeError, "the refinement"),
    ],
)
def test_a_broken_invariant_is_named(changes, error, words):
    with pytest.raises(error, match=words):
        loop(**changes)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"output": None}, "needs an output"),
        ({"evaluation": None}, "needs an evaluation"),
        ({"evaluation_status": "pending"}, "allows no evaluation"),
        ({"execution_status": "running"}, "exactly when"),
        ({"timing": {"total_seconds": 5}}, "match the time stamps"),
        ({"started_at": datetime(2026, 1, 1)}, "timezone"),
        ({"rewrd": 1}, "Extra inputs"),
        ({"reward": 1.5}, "less than or equal to 1"),
        (
            {
                "evaluation": {
                    "reward": 1,
                    "validity": {"output_parseable": False, "schema_valid": True, "verifier_completed": True},
                }
            },
            "reward must be 0",
        ),
    ],
)
def test_a_record_that_contradicts_itself_is_refused(fields, words):
    with pytest.raises(ValueError, match=words):
        TrialRecord.finished("task", **{"reward": 1, **fields})
