"""Kernaut's files give Kernaut's figures."""

import shutil

import pytest

from tests.kernels.support import EXAMPLES, EXPECTED, SAMPLES, leaf, near, tree
from workers.kernels import GaussianProcessEvaluator
from workers.kernels.candidates.files import read_candidate
from workers.kernels.data.tables import read_dataset
from workers.kernels.tasks import load_task

CO2 = str(SAMPLES / "forecast" / "co2_monthly.json")


def test_the_commands_give_every_expected_verdict_and_score_on_real_nodes(project):
    shutil.copytree(SAMPLES, project.folder, dirs_exist_ok=True)
    project.run("up")
    cases = EXPECTED["candidates"]
    rows = project.json("kernels", "evaluate", *cases, "--data", "dataset.json", "--cpu-seconds", 1)

    assert [row["file"] for row in rows] == list(cases)
    for row, expected in zip(rows, cases.values(), strict=True):
        exact = ("candidate_id", "contract", "tier", "accepted", "failed_check", "jitter")
        assert {key: row[key] for key in exact} == {key: expected.get(key) for key in exact}
        assert row["grid_score"] == near(expected["score"])
        assert row["condition_number"] == near(expected.get("condition_number"), 1e-4)
        if "novelty" in expected:
            assert row["novelty"] == near(expected["novelty"])
        metrics = {
            name: value for check in row["evidence"]["checks"] for name, value in check["metrics"].items()
        }
        assert metrics.get("minimum_eigenvalue") == near(expected.get("minimum_eigenvalue"))
        assert row["score"] is None or row["fitted"]["score"] == row["score"] >= row["grid_score"]

    archive = project.json("kernels", "archive", "last")
    assert archive["ranking"][0]["name"] == archive["frontier"][0]["name"] == "valid_residual_input_transform"
    assert len(archive["ranking"]) == len(cases)

    shown = project.run(
        "kernels", "verify", "candidates/valid_spectral.json", "candidates/invalid_signature.json"
    )
    assert "accepted" in shown.stdout
    assert "the signature must be exactly transform_point(x, parameters)" in shown.stdout

    known = project.json("kernels", "baselines", "--data", "dataset.json")
    assert [row["tier"] for row in known] == [2] * 10
    assert project.json("kernels", "report", "last") == {"file": "kernels.html"}
    assert known[0]["candidate_id"] in (project.folder / "kernels.html").read_text()

    expected = EXPECTED["co2_textbook"]
    (row,) = project.json("kernels", "evaluate", expected["candidate"], "--data", expected["dataset"])
    assert (row["candidate_id"], row["tier"], row["jitter"]) == (
        expected["candidate_id"],
        2,
        expected["jitter"],
    )
    assert row["grid_score"] == near(expected["score"])
    assert row["condition_number"] == near(expected["condition_number"], 1e-4)

    example = EXAMPLES / "kernels" / "mauna-loa"
    options = [
        "--data",
        example / "co2.csv",
        "--y",
        "ppm",
        "--noise",
        0.0361,
        "--ahead",
        20,
        "--report",
        "forecast.svg",
    ]
    (row,) = project.json("kernels", "evaluate", example / "textbook.json", *options)
    assert round(row["grid_score"], 3) == -117.023
    assert "<svg" in (project.folder / "forecast.svg").read_text()


def test_the_textbook_kernel_at_the_books_noise(executor):
    candidate = read_candidate(SAMPLES / EXPECTED["co2_textbook"]["candidate"])
    record = GaussianProcessEvaluator(executor, [0.0361]).evaluate(candidate, read_dataset(CO2))
    assert record.fitted["noise"] == 0.0361
    assert record.grid_score < record.score < record.grid_score + 0.1
    assert record.grid_score == near(EXPECTED["co2_textbook"]["log_marginal_likelihood_at_noise_0.0361"])
    # The book fitted this noise, and the continuous fit finds it again.
    record = GaussianProcessEvaluator(executor).evaluate(candidate, read_dataset(CO2))
    assert record.fitted["noise"] == pytest.approx(0.0361, rel=0.1)


def test_forecasting_episodes(executor):
    expected = EXPECTED["forecast"]
    candidate, task = (
        read_candidate(SAMPLES / expected["candidate"]),
        load_task("forecast", executor, {"data": CO2}),
    )
    record = task.evaluator.evaluate(candidate, task.dataset)
    assert (record.candidate_id, record.score) == (expected["candidate_id"], near(expected["score"]))
    for found, episode in zip(record.metadata["tasks"], expected["episodes"], strict=True):
        assert found["task"] == f"co2_monthly:seed-{episode['seed']}"
        for figure in ("crps", "nlpd", "rmse", "train_nll", "amplitude", "noise"):
            assert found[figure] == near(episode[figure])
    plot = task.evaluator.plot(candidate, task.dataset, record)
    assert (len(plot["seen"][0]), len(plot["held_out"])) == (expected["episodes"][0]["train_points"], 48)


@pytest.mark.parametrize(
    ("node", "options", "score", "tolerance"),
    [
        (leaf("rq", lengthscale=0.25, alpha=1), {}, -0.5707517085067011, 1e-12),
        (leaf("ard_matern52", lengthscales=0.25), {}, -0.5835723985036882, 1e-12),
        (
            leaf("matern52", lengthscale=0.5),
            {"split": "validation", "episodes": 10, "regret": False},
            -0.551,
            5e-4,
        ),
        (leaf("matern52", lengthscale=0.5), {"split": "test", "episodes": 10, "regret": False}, -0.612, 5e-4),
    ],
)
def test_published_black_box_scores(executor, node, options, score, tolerance):
    task = load_task("black-box", executor, options)
    assert task.evaluator.evaluate(tree(node), task.dataset).score == near(score, tolerance)
