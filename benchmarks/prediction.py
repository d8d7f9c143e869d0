"""`dispatch kernels baselines` and then `predict`, against scikit-learn's RBF plus white noise, on real data.

Dispatch gets CSV files and no option but --y. Its times are those of the two commands, on a fleet that is up, with
nothing cached. scikit-learn fits ConstantKernel * RBF + WhiteKernel with normalize_y, from a lengthscale as large as
the widest input's standard deviation and from three random restarts, and is timed in this process. Both use one
thread. Inputs are not rescaled. Random splits are seeded.

Diabetes (Efron and others, 2004) and wine (Aeberhard and Forina, 1992; the target is alcohol) come with scikit-learn.
The seasonal baseline was designed with Mauna Loa at hand, so those rows are no independent test of it.
"""

import json
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from threadpoolctl import threadpool_limits

from benchmarks.fleet import fleet, table
from workers.kernels.evaluators.fitted import accuracy

MAUNA_LOA = Path(__file__).parents[1] / "examples/kernels/mauna-loa/co2.csv"


def datasets():
    """Each has its name, its rows, how many of the first are fitted to, and its target."""
    co2 = pd.read_csv(MAUNA_LOA)
    yield "Diabetes", load_diabetes(scaled=False, as_frame=True).frame, 200, "target"
    yield "Mauna Loa, random months", co2.sample(frac=1, random_state=0), 417, "ppm"
    yield "Mauna Loa, the last fifth", co2, 417, "ppm"
    yield "Wine", load_wine(as_frame=True).data.sample(frac=1, random_state=0), 110, "alcohol"


def with_dispatch(home, train, test, target):
    def run(*arguments):
        command = [sys.executable, "-m", "dispatch", "kernels", *arguments, "--json", "--home", home]
        started = time.perf_counter()
        printed = subprocess.check_output(command, cwd=home, stderr=subprocess.DEVNULL)
        return json.loads(printed), time.perf_counter() - started

    train.to_csv(Path(home, "train.csv"), index=False)
    test.drop(columns=target).to_csv(Path(home, "new.csv"), index=False)
    _, fitting = run("baselines", "--data", "train.csv", "--y", target)
    reply, predicting = run("predict", "last", "--data", "new.csv", "--output", "predictions.csv")
    rows = pd.read_csv(Path(home, "predictions.csv"))
    figures = accuracy(test[target].to_numpy(), rows["mean"].to_numpy(), rows["std"].to_numpy())
    return reply["name"].removeprefix("baseline_"), figures, f"{fitting:.1f} + {predicting:.1f} s"


def with_scikit_learn(train, test, target):
    x, new = (rows.drop(columns=target).to_numpy() for rows in (train, test))
    kernel = ConstantKernel() * RBF(np.std(x, axis=0).max()) + WhiteKernel()
    model = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=3, random_state=0)
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        predicted = model.fit(x, train[target]).predict(new, return_std=True)
    return accuracy(test[target].to_numpy(), *predicted), f"{time.perf_counter() - started:.1f} s"


def main():
    threadpool_limits(1)
    lines = []
    with fleet(1) as (_, _, home):
        for name, rows, size, target in datasets():
            train, test = rows[:size], rows[size:]
            winner, *ours = with_dispatch(home, train, test, target)
            line = [name, f"{len(train)}, {len(test)}", f"`{winner}`"]
            for figures, seconds in (ours, with_scikit_learn(train, test, target)):
                line += [f"{figures['rmse']:.3g}", f"{figures['coverage']:.0%}", seconds]
            lines.append(line)
    measures = ["In 95% interval", "Time"]
    table(
        [
            "Data",
            "Rows to fit, to test",
            "Best baseline",
            "RMSE",
            *measures,
            "scikit-learn's RMSE",
            *measures,
        ],
        lines,
    )


if __name__ == "__main__":
    main()
