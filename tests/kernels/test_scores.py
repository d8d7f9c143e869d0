"""What a score means, and what wins."""

import math

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from dispatch import BadInput
from tests.kernels.support import DATASET, features, leaf, one_stage, tree
from workers.kernels import (
    Dataset,
    EvaluationRecord,
    GaussianProcessEvaluator,
    KernelExecutor,
    KernelFailure,
    Task,
    VerificationPolicy,
)
from workers.kernels.baselines import fitting as baselines
from workers.kernels.baselines.families import families_for
from workers.kernels.cache import MemoryRecords
from workers.kernels.results.archive import Archive, Entry, best_of, ranking
from workers.kernels.results.conclusion import conclusion
from workers.kernels.scorer import Scorer
from workers.kernels.search.baselines import score_baselines
from workers.kernels.tasks import load_task
from workers.kernels.verification.checks import verify

KERNELS = [
    leaf("linear"),
    leaf("rbf", lengthscale=0.3),
    leaf("rbf", variance=50, lengthscale=0.05),
    leaf("matern32", variance=0.01),
    leaf("periodic", period=0.4),
]
FACTORS = st.floats(-9, 9).map(lambda power: 10**power)


def wavy(seed, size=30):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=size)
    return x, np.sin(rng.uniform(2, 20) * x) + 10 ** rng.uniform(-2, 0) * rng.normal(size=size)


def scores_of(candidates, x, y):
    evaluator = GaussianProcessEvaluator(KernelExecutor())
    return np.array([evaluator.evaluate(each, Dataset(x=x, y=y)).score for each in candidates])


def standard(x, y):
    return baselines.standard(Task(Dataset(x=x, y=y), "Data.", GaussianProcessEvaluator(KernelExecutor())))


@settings(max_examples=40)
@given(st.integers(0, 10**6), FACTORS, st.sampled_from([1, -1]), st.floats(-1e5, 1e5))
def test_rescaling_or_shifting_the_target_changes_no_ranking(seed, factor, sign, shift):
    x, y = wavy(seed)
    candidates = list(map(tree, KERNELS))
    before, after = scores_of(candidates, x, y), scores_of(candidates, x, sign * factor * (y + shift))
    assert after.argsort().tolist() == before.argsort().tolist()
    assert after == pytest.approx(before - len(y) * math.log(factor), abs=1e-4)


@pytest.mark.slow
def test_the_baselines_are_the_same_in_any_unit_of_the_target():
    x, y = wavy(0)
    before = [each.candidate_id for each in standard(x, y)]
    for factor, shift in [(1e-9, 731.5), (3.7e8, -0.25)]:
        assert [each.candidate_id for each in standard(x, factor * (y + shift))] == before


@pytest.mark.parametrize("factor", [1e-12, 1e9])
def test_a_forecasts_score_is_the_same_in_any_unit(executor, factor):
    def score(y):
        options = {"data": {"x": list(range(40)), "y": y.tolist()}, "min_train_points": 20, "horizon": 5}
        task = load_task("forecast", executor, options)
        return task.evaluator.evaluate(tree(leaf("rbf", lengthscale=0.1)), task.dataset).score

    y = np.sin(np.arange(40) / 3)
    assert score(factor * y) == pytest.approx(score(y))


@pytest.mark.slow
def test_baselines_find_a_period_in_unix_times_and_all_have_a_score(executor):
    rng, day = np.random.default_rng(0), 86_400
    x = 1.7e9 + np.sort(rng.uniform(0, 10 * day, 120))
    y = 500 + 40 * np.sin(2 * np.pi * x / day) + rng.normal(size=120)
    task = Task(Dataset(x=x, y=y), "Demand.", GaussianProcessEvaluator(executor))
    entries = score_baselines(
        Scorer(executor, VerificationPolicy(input_dimension=1), task), baselines.standard(task)
    )
    assert all(entry.is_ranked for entry in entries)
    periodic = next(entry for entry in entries if entry.candidate.name == "baseline_periodic")
    assert periodic.candidate.parameters["tree"]["period"] == pytest.approx(day, rel=1e-3)
    assert periodic.evaluation.fitted["noise"] == pytest.approx(1, rel=0.3)


def test_baselines_find_no_season_in_noise():
    x = np.arange(80)
    found = {each.name: each for each in standard(x, np.random.default_rng(3).normal(size=80))}
    assert "periodic" not in str(found["baseline_seasonal"].parameters)
    assert found["baseline_spectral_mixture"].parameters["tree"]["means"] == [0]


@pytest.mark.slow
def test_baselines_are_fitted_to_a_task_of_episodes_too(executor, monkeypatch):
    monkeypatch.setattr(baselines, "_MOST_TRIALS", 40)
    task = load_task("black-box", executor, {"episodes": 1, "regret": False})
    fitted = {each.name: each for each in baselines.standard(task)}
    assert all(verify(each, executor, task.verification_policy).accepted for each in fitted.values())
    ours, fixed = (
        task.evaluator.evaluate(each, task.dataset).score
        for each in (fitted["baseline_matern52"], tree(leaf("matern52")))
    )
    assert ours > fixed
    assert len(baselines.references(task)) == 54


def test_a_baseline_without_a_score_does_not_fail_the_others(executor):
    task = Task(Dataset(x=[0, 500, 1000], y=[1, 3, 2]), "Data.", GaussianProcessEvaluator(executor))
    scorer, overflowing = Scorer(executor, VerificationPolicy(), task), features("return np.exp(x)")
    failed, scored = score_baselines(scorer, [overflowing, tree(leaf("rbf"))])
    assert (failed.evaluation, scored.is_ranked) == (None, True)
    assert "not finite" in failed.error
    with pytest.raises(KernelFailure, match="no baseline has a score"):
        score_baselines(scorer, [overflowing])


def test_a_constant_target_has_no_score(executor):
    with pytest.raises(BadInput, match="constant"):
        scores_of([tree(leaf("rbf"))], [1, 2, 3], [0.1, 0.1, 0.3 - 0.2])


def test_copies_of_rows_do_not_prove_that_there_is_no_noise(executor):
    x, y = wavy(1)
    once, twice = (
        GaussianProcessEvaluator(executor).evaluate(
            tree(KERNELS[1]), Dataset(x=np.tile(x, n), y=np.tile(y, n))
        )
        for n in (1, 2)
    )
    assert (twice.fitted, twice.metadata["copies"]) == (once.fitted, 30)
    assert twice.grid_score != once.grid_score


def test_repeated_ratings_that_disagree_are_all_measurements(executor):
    doses = np.repeat(np.arange(5), 40)
    ratings = np.clip(np.round(2 + doses / 4 + np.random.default_rng(0).normal(0, 0.8, 200)), 1, 5)
    fitted = GaussianProcessEvaluator(executor).fit(
        tree(leaf("rbf", lengthscale=3)), Dataset(x=doses, y=ratings)
    )
    mean, _ = fitted.predict(np.arange(5.0)[:, None])
    assert mean == pytest.approx(ratings.reshape(5, 40).mean(axis=1), abs=0.25)
    assert len(fitted.y) == 200


@pytest.mark.parametrize(("size", "period"), [(100, 24), (96, 24), (60, 7), (50, 19)])
def test_the_periodic_baseline_finds_a_period_that_repeats_only_a_few_times(size, period, monkeypatch):
    def only_periodic(*arguments, **options):
        return [each for each in families_for(*arguments, **options) if each.name == "periodic"]

    monkeypatch.setattr(baselines, "families_for", only_periodic)
    x = np.arange(size)
    y = np.sin(2 * np.pi * x / period) + np.random.default_rng(0).normal(0, 0.1, size)
    periodic = next(each for each in standard(x, y) if each.name == "baseline_periodic")
    assert periodic.parameters["tree"]["period"] == pytest.approx(period, rel=0.02)


def test_a_kernel_that_fails_an_episode_has_no_score(executor):
    task = load_task("black-box", executor, {})
    with pytest.raises(KernelFailure, match="it fails the episode"):
        task.evaluator.evaluate(tree(leaf("ard_rbf", lengthscales=[0.5] * 8)), task.dataset)


def archive_of(executor, **records):
    archive = Archive(MemoryRecords())
    for name, fields in records.items():
        candidate = tree(leaf("rbf")).model_copy(update={"name": name})
        evaluation = EvaluationRecord(candidate_id=candidate.candidate_id, **fields)
        archive.add(Entry(candidate, verify(candidate, executor, VerificationPolicy(trials=1)), evaluation))
    return archive.entries()


def test_a_recorded_failed_episode_never_outranks_an_honest_one(executor):
    entries = archive_of(
        executor, failing={"score": -2, "metadata": {"failed_tasks": 3}}, honest={"score": -9}
    )
    assert [(row["name"], row["on_frontier"]) for row in ranking(entries)] == [
        ("honest", True),
        ("failing", False),
    ]
    assert best_of(entries, "baseline").candidate.name == "honest"
    assert conclusion(entries).startswith("honest scores -9.")


def test_scores_on_the_grid_keep_their_meaning_and_are_never_ranked_against_fitted_ones(executor):
    facts = {"noise": 0.1, "n": 9, "dimension": 1}
    old = {"score": -500, "metadata": facts, "fitted": {"score": -10, "noise": 3, "amplitude": 7}}
    new = {"score": -20, "grid_score": -100, "metadata": facts | {"objective": "fitted_log_likelihood"}}

    def figures(entries):
        return [(row["name"], row["score"], row["grid_score"]) for row in ranking(entries)]

    assert figures(alone := archive_of(executor, old=old)) == [("old", -500, -500)]
    assert "depends on the target's unit" in conclusion(alone)
    mixed = archive_of(executor, old=old, new=new, kernauts={"score": 5, "metadata": facts})
    assert figures(mixed) == [("old", -10, -500), ("new", -20, -100), ("kernauts", None, None)]


def test_a_search_is_not_given_held_out_rows(fleet):
    config = {
        "data": DATASET,
        "options": {"holdout": 0.2},
        "llm": {"provider": "scripted", "replies": ["Done."]},
    }
    with pytest.raises(BadInput, match="neither test nor holdout"):
        one_stage(fleet, "kernel-search", config)
