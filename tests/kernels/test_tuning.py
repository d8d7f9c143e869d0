import math
from functools import partial

import numpy as np
import pytest

from dispatch import BadInput
from tests.kernels.support import DATASET, features, leaf, sample, tree
from workers.kernels import Dataset, EvaluationRecord, GaussianProcessEvaluator, KernelFailure
from workers.kernels.tasks import load_task
from workers.kernels.tuning.space import ParameterSpec, coordinates, halton_point, setting_at, with_values
from workers.kernels.tuning.trials import tune

X = np.random.default_rng(0).uniform(size=(20, 2))
UNIT = ParameterSpec(lower=0, upper=1)


def scorer(function):
    return lambda candidate: EvaluationRecord(candidate_id="", score=function(**candidate.parameters))


def test_the_fixed_trials_are_kernauts_halton_points():
    space = {
        "b.rate": ParameterSpec(lower=0.01, upper=10, scale="log"),
        "a": UNIT,
        "c": ParameterSpec(type="categorical", choices=["p", "q", "r", "s", "t"]),
        "d": ParameterSpec(type="int", lower=0, upper=14),
    }
    start = {"a": [0, 0], "b": {"rate": 1, "kept": True}, "c": "p"}
    chosen = coordinates(space, start)
    assert setting_at(start, chosen, halton_point(1, chosen, space)) == {
        "a": pytest.approx([(0.5 + 0.6180339887498949 * j) % 1 for j in (1, 2)]),
        "b": {"rate": pytest.approx(0.1), "kept": True},
        "c": "q",
        "d": 2,
    }
    assert halton_point(3, chosen, space)[2:] == pytest.approx([1 / 9, 3 / 5, 3 / 7])


def test_paths_reach_into_lists_and_must_fit():
    assert with_values({"a": [{"b": 1}]}, {"a.0.b": 2, "c.d": 3}) == {"a": [{"b": 2}], "c": {"d": 3}}
    for space in ({"a.1": UNIT}, {"a.0.b.c": UNIT}, {"a": UNIT, "a.0": UNIT}, {"": UNIT}):
        with pytest.raises(BadInput):
            coordinates(space, {"a": [{"b": 1}]})


def test_adaptive_trials_do_better_than_as_many_more_fixed_ones(executor):
    candidate, space = (
        features("return x * [parameters['a'], parameters['b']]", a=0.9, b=0.1),
        {"a": UNIT, "b": UNIT},
    )
    score = scorer(lambda a, b: -((a - 0.31) ** 2) - 3 * (b - 0.77) ** 2)
    fixed, adaptive = (tune(candidate, space, score, executor, X, budget=32 - n, adaptive=n) for n in (0, 16))
    assert [trial.method for trial in adaptive.trials] == ["initial", *["halton"] * 15, *["adaptive"] * 16]
    assert adaptive.best_first[0].evaluation.score > fixed.best_first[0].evaluation.score / 10
    assert fixed.trials[0].score == pytest.approx(fixed.trials[0].evaluation.score - 0.001 * math.log(3))


def test_a_parameter_that_nothing_reads_is_named(executor):
    task = load_task("dataset", executor, {"data": DATASET})
    candidate = sample("valid_input_transform_default_base")
    done = tune(
        candidate,
        None,
        lambda each: task.evaluator.evaluate(each, task.dataset),
        executor,
        X,
        budget=4,
        adaptive=4,
    )
    assert (done.unused, len(done.trials)) == (["base_lengthscale"], 1)


def test_a_parameter_that_another_silences_is_not_unused(executor):
    candidate = features(
        "return parameters['weight'] * np.sin(parameters['rate'] * x) + parameters['n']",
        weight=0.0,
        rate=2.0,
        idle=1.0,
        n=3,
    )
    done = tune(candidate, None, scorer(lambda **_: 0), executor, X, budget=2, adaptive=1)
    assert (done.unused, list(done.space), done.not_tuned) == (["idle"], ["weight", "rate"], ["n"])


def test_failed_trials_are_kept_and_no_setting_is_tried_twice(executor):
    def score(tree):
        if tree["kind"] == "rq":
            raise KernelFailure("no")
        return len(tree["kind"])

    space = {"tree.kind": ParameterSpec(type="categorical", choices=["rbf", "rq", "matern32"])}
    done = tune(tree(leaf("rq")), space, scorer(score), executor, X, budget=1, adaptive=9)
    assert (len(done.trials), done.trials[0].error) == (3, "no")
    assert done.best_first[0].parameters["tree"]["kind"] == "matern32"


def tuned(executor, node, x, y, space=None):
    evaluator, dataset = GaussianProcessEvaluator(executor), Dataset(x=x, y=y)
    score = partial(evaluator.evaluate, dataset=dataset)
    return tune(
        tree(node), space, score, executor, dataset.arrays()[0], budget=8, adaptive=8, fits_amplitude=True
    )


TIMES = np.linspace(0, 10, 40)
WAVE = np.sin(TIMES) + np.random.default_rng(0).normal(0, 0.05, 40)


@pytest.mark.parametrize("unit", [1e-5, 30, 86_400, 1e9])
def test_a_range_of_our_own_is_widened_to_where_the_best_value_is(executor, unit):
    found, expected = (
        tuned(executor, leaf("rbf", variance=1.0, lengthscale=1.0), each * TIMES, WAVE) for each in (unit, 1)
    )
    assert found.best_first[0].score == pytest.approx(expected.best_first[0].score, abs=0.1)
    assert (found.at_edge, found.unused, found.only_scale) == ({}, [], ["tree.variance"])


@pytest.mark.parametrize(
    ("lower", "upper", "at_edge"),
    [(0.1, 0.5, {"tree.lengthscale": "upper"}), (9, 20, {"tree.lengthscale": "lower"}), (0.5, 9, {})],
)
def test_a_range_of_the_users_is_kept_and_its_edge_is_reported(executor, lower, upper, at_edge):
    space = {"tree.lengthscale": ParameterSpec(lower=lower, upper=upper)}
    done = tuned(executor, leaf("rbf", lengthscale=(lower + upper) / 2), TIMES, WAVE, space)
    assert done.at_edge == at_edge
    assert all(lower <= trial.parameters["tree"]["lengthscale"] <= upper for trial in done.trials)
