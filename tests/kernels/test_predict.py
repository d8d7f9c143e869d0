"""Predictions, against scikit-learn's."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dispatch import BadInput, Refused
from tests.kernels.support import (
    DATASET,
    EXAMPLES,
    features,
    in_this_process,
    leaf,
    need_sandbox,
    one_stage,
    tree,
)
from workers.kernels import KernelExecutor, KernelFailure, KernelRegressor, plots

DIABETES = load_diabetes(scaled=False, as_frame=True).frame
TRAIN, TEST = DIABETES[:200], DIABETES[200:]
X, Y = TRAIN.drop(columns="target").to_numpy(), TRAIN["target"].to_numpy()


def rmse(predicted, truth):
    return float(np.sqrt(np.mean((predicted - truth) ** 2)))


def test_baselines_then_predict_does_as_well_as_scikit_learn_on_diabetes(project):
    project.write("train.csv", TRAIN.to_csv(index=False))
    project.write("new.csv", TEST.to_csv())
    best, *_ = project.json(
        "kernels", "baselines", "--data", "train.csv", "--y", "target", "--test", "new.csv"
    )
    for _ in range(2):
        said = json.loads(
            in_this_process("predict", "last", "--data", "new.csv", "--output", "out.csv", "--json").stdout
        )
    rows = pd.read_csv(project.folder / "out.csv", index_col=0)

    pd.testing.assert_frame_equal(rows[TEST.columns], TEST, check_index_type=False)
    theirs = GaussianProcessRegressor(ConstantKernel() * RBF(30) + WhiteKernel(), normalize_y=True).fit(X, Y)
    error = rmse(rows["mean"], TEST["target"])
    assert error < 1.05 * rmse(theirs.predict(TEST.drop(columns="target").to_numpy()), TEST["target"])
    coverage = ((rows["mean"] - rows["target"]).abs() < 1.96 * rows["std"]).mean()
    assert 0.9 < coverage < 0.99
    for reported in (best, said):
        assert reported["held_out"] == pytest.approx({"rows": 242, "rmse": error, "coverage": coverage})
    assert (said["candidate_id"], said["fitted"]) == (best["candidate_id"], pytest.approx(best["fitted"]))

    for output in ("train.csv", "new.csv"):
        refusal = in_this_process("predict", "--data", "new.csv", "--output", output, code=2)
        assert "Name another file" in refusal.stderr
    assert f"{best['name']} wins with" in in_this_process("archive").stdout


def test_a_holdout_names_the_kernel_that_predicts_it_best_and_predictions_use_its_rows(project):
    project.write("line.py", "def feature_point(x, parameters):\n    return [1, x[0]]\n")
    project.write("flat.py", "def feature_point(x, parameters):\n    return [1]\n")
    # It rises for 16 days, and then falls back to its mean.
    levels = [day + day % 2 / 10 for day in range(16)] + [7, 8, 7, 8]
    days = "".join(f"1970-01-{day + 1:02},{level}\n" for day, level in enumerate(levels))
    project.write("train.csv", "day,y\n" + days)
    said = project.run(
        "kernels", "evaluate", "line.py", "flat.py", "--data", "train.csv", "--holdout", 0.2, "--no-stress"
    ).stdout
    assert "line wins" in said
    assert "But flat predicts the test rows better" in said
    assert (
        json.loads(in_this_process("predict", "--data", "train.csv", "--json").stdout)["training_rows"] == 20
    )


def test_a_python_file_predicts_in_the_form_that_the_rows_came_in(project):
    project.write("line.py", "def feature_point(x, parameters):\n    return [1, x[0], x[1]]\n")
    days = "".join(f"{day + 1}.1.1970;{'ab'[day % 2]};{day + 10 * (day % 2)},5\n" for day in range(20))
    project.write("train.csv", "day;kind;y\n" + days)
    project.write("new.csv", "mean;kind;day;price\n=1+1;b;1.2.1970;-1,5\ngap;a;;2\n")
    command = ["kernels", "predict", "line.py", "--train", "train.csv", "--data", "new.csv"]
    assert "at line 3" in project.run(*command, code=2).stderr

    printed = project.run(*command, "--drop-missing", "--noise", 1e-4).stdout
    rows = pd.read_csv(io.StringIO(printed), sep=";", decimal=",")
    assert rows["mean"].tolist() == ["'=1+1", "gap"]
    assert (rows["day"][0], rows["price"][0]) == ("1.2.1970", -1.5)
    assert rows["predicted_mean"][0] == pytest.approx(41.5, abs=0.01)
    assert rows["predicted_std"].isna().tolist() == [False, True]
    assert "--train" in project.run("kernels", "predict", "line.py", "--data", "new.csv", code=2).stderr


def test_the_mean_and_the_std_are_scikit_learns_at_the_same_kernel():
    ours = KernelRegressor(tree(leaf("rbf", lengthscale=80))).fit(X, Y)
    kernel = ConstantKernel(ours.amplitude_) * RBF(80) + WhiteKernel(ours.noise_)
    theirs = GaussianProcessRegressor(kernel, optimizer=None).fit(X, Y - Y.mean())
    # More rows than one batch holds.
    new = DIABETES.drop(columns="target").to_numpy()
    mean, std = theirs.predict(new, return_std=True)
    np.testing.assert_allclose(ours.predict(new, return_std=True), [mean + Y.mean(), std], rtol=1e-8)
    value, slope = theirs.log_marginal_likelihood(kernel.theta, eval_gradient=True)
    assert ours.log_marginal_likelihood_value_ == pytest.approx(value)
    assert slope[[0, 2]] == pytest.approx([0, 0], abs=1e-3)


def test_it_works_in_scikit_learns_pipelines_and_cross_validation():
    model = KernelRegressor(tree(leaf("matern52", lengthscale=8)))
    assert cross_val_score(make_pipeline(StandardScaler(), model), X, Y, cv=3).mean() > 0.35
    assert clone(model).set_params(noise=2500).fit(X, Y).noise_ == 2500
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(X)


def test_a_data_frame_is_matched_by_name_and_without_a_kernel_the_best_baseline_is_used():
    frame = pd.DataFrame({"day": pd.date_range("2031-01-01", periods=30), "shop": ["a", "b"] * 15})
    y = np.arange(30) + 20 * (frame["shop"] == "b") + np.random.default_rng(0).normal(0, 0.1, 30)
    model = KernelRegressor().fit(frame, y)
    new = pd.DataFrame({"shop": ["b"], "day": [pd.Timestamp("2031-01-31")]})
    assert model.predict(new) == pytest.approx([50], abs=0.3)
    with pytest.raises(BadInput, match="should be a data frame"):
        model.predict([[1, 2]])


@pytest.mark.parametrize(
    ("x", "message"), [([[1, 2]], "rows of 10 inputs"), ([[np.nan] * 10], "NaN"), ([["a"] * 10], "numbers")]
)
def test_rows_that_do_not_fit_are_refused(x, message):
    with pytest.raises(BadInput, match=message):
        KernelRegressor(tree(leaf("rbf"))).fit(X, Y).predict(x)


def test_arrays_of_dates_count_in_days_whatever_their_unit():
    days = np.arange("2031-01-01", "2031-02-01", dtype="datetime64[D]")
    model = KernelRegressor(tree(leaf("rbf", lengthscale=5))).fit(
        days.astype("datetime64[ns]"), np.sin(np.arange(31) / 4)
    )
    assert model.predict(days[4:6]) == pytest.approx(np.sin([1, 1.25]), abs=1e-3)


def test_a_frames_column_named_y_is_an_input_and_periods_are_dates():
    frame = pd.DataFrame({"month": pd.period_range("2031-01", periods=8, freq="M"), "y": ["a", "b"] * 4})
    model = KernelRegressor(tree(leaf("rbf", lengthscale=99)), noise=1e-6).fit(frame, np.arange(8))
    assert model.predict(frame[2:4]) == pytest.approx([2, 3], abs=0.05)
    with pytest.raises(BadInput, match='row 1: the column "y" has a gap'):
        model.predict(frame[:2].assign(y=["a", None]))
    with pytest.raises(BadInput, match="should be a candidate's file"):
        KernelRegressor(RBF()).fit(X, Y)


def test_a_kernel_that_is_not_valid_predicts_nothing():
    with pytest.raises(KernelFailure, match="fails randomized_psd"):
        KernelRegressor(EXAMPLES / "kernels/candidates/not_a_kernel.json").fit(X, Y)


def test_code_that_a_run_kept_in_a_sandbox_stays_in_one(fleet):
    need_sandbox()
    run = one_stage(
        fleet, "kernel", {"data": DATASET}, {"for_each": [features("return np.sin(x)").as_file()]}
    )
    with pytest.raises(Refused, match="in a sandbox"):
        KernelRegressor.from_run(run, executor=KernelExecutor(sandbox=False))
    assert KernelRegressor.from_run(run).noise_ == pytest.approx(run.output("s")[0]["fitted"]["noise"])


def test_a_forecast_run_predicts_dates_and_a_plot_shows_them(fleet, tmp_path):
    days = pd.date_range("2031-01-01", periods=60)
    series = pd.DataFrame({"day": days, "v": np.sin(np.arange(60) / 4)})
    series[::-1].to_csv(tmp_path / "s.csv", index=False)
    options = {"min_train_points": 30, "horizon": 5}
    stage = {"inputs": {"candidate": tree(leaf("rbf", lengthscale=0.15)).as_file()}}
    run = one_stage(
        fleet, "kernel", {"task": "forecast", "data": str(tmp_path / "s.csv"), "options": options}, stage
    )
    assert run.output("s")["data_notes"] == ["s: The rows were put in time order."]
    tomorrow = pd.DataFrame({"day": ["2031-03-02"]})
    assert KernelRegressor.from_run(run).predict(tomorrow) == pytest.approx([np.sin(15)], abs=0.01)

    run = one_stage(fleet, "kernel", {"data": str(tmp_path / "s.csv"), "options": {"y": "v"}}, stage)
    assert "<!-- Feb -->" in plots.draw(json.loads(run.artifact("s", "plot.json")))
