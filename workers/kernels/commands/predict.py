"""The command `predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dispatch import counted
from dispatch.commands import command, emit, open_board, say
from workers.kernels.commands.options import (
    COLUMN_FLAGS,
    FILE,
    Flags,
    column_options,
    execution_from,
    execution_options,
    given_flags,
    names_a_file,
    stage_option,
    unsandboxed_option,
)
from workers.kernels.commands.text import accuracy_sentence

if TYPE_CHECKING:
    from workers.kernels.data.datasets import TrainingData
    from workers.kernels.data.new_rows import NewRows
    from workers.kernels.prediction.table_file import Predictions
    from workers.kernels.prediction.winner import Winner
    from workers.kernels.records import CandidateBundle
    from workers.kernels.results.verdicts import Accuracy


@command()
@click.argument("source", metavar="[RUN|CANDIDATE]", default="last")
@click.option("--data", type=FILE, required=True, help="The rows to predict.")
@click.option("--output", type=FILE, help="FILE.csv or FILE.tsv. Default: print the table.")
@click.option("--train", type=FILE, help="The rows to fit to. Default: the run's.")
@column_options
@stage_option
@click.option("--candidate", metavar="NAME|ID", help="Use this kernel instead of the best.")
@unsandboxed_option
@execution_options
def predict(
    source: str,
    data: Path,
    output: Path | None,
    train: Path | None,
    stage: str | None,
    candidate: str | None,
    allow_unsandboxed: bool,
    **flags: Any,
) -> None:
    """Predict new rows with a run's best kernel, or a candidate file.

    Each row gets a mean and a standard deviation.

    \b
    Example:
      dispatch kernels predict last --data new.csv --output predictions.csv
    """
    import numpy as np

    from dispatch import parse
    from workers.kernels.data.new_rows import read_new_rows
    from workers.kernels.policies import Limits
    from workers.kernels.prediction.regressor import KernelRegressor
    from workers.kernels.prediction.table_file import as_csv, check_prediction_file, write_prediction_file
    from workers.kernels.sandbox.executor import KernelExecutor

    if output:
        check_prediction_file(output, open_board().home)
    executor = KernelExecutor(parse(Limits, execution_from(flags), "the limits"))
    kernel, winner = _kernel_of(source, stage, candidate)
    if winner and not allow_unsandboxed:
        winner.require_its_sandbox(executor)
    training = _training_data(winner, train, flags)
    rows = read_new_rows(data, training.dataset, drop_missing=flags["drop_missing"])
    notes = training.dataset.notes if train else []
    for note in [*notes, *rows.notes]:
        say(note)

    model = KernelRegressor(kernel, noise=training.fixed_noises or None, executor=executor)
    model.fit_dataset(training.dataset)
    mean, deviation = model.predict_points(np.array(list(rows.points.values())))
    pairs = zip(mean.tolist(), deviation.tolist(), strict=True)
    predictions = dict(zip(rows.points, pairs, strict=True))
    text = as_csv(rows.table, predictions, output)
    held_out = _accuracy(rows, predictions)
    document = {
        "candidate_id": kernel.candidate_id,
        "name": kernel.name,
        "training_rows": model.training_rows_,
        "fitted": {
            "score": model.log_marginal_likelihood_value_,
            "noise": model.noise_,
            "amplitude": model.amplitude_,
            "mean": model.mean_,
        },
        "held_out": held_out,
        "rows": len(predictions),
    }
    predicted, fitted = counted(len(predictions), "row"), counted(model.training_rows_, "row")
    summary = f"Predicted {predicted} with {kernel.name}, fitted to {fitted}."
    if held_out:
        summary += f"\n{accuracy_sentence(held_out)}"
    if output:
        write_prediction_file(output, text, open_board().home)
        say(f"Wrote {output}")
        emit(document | {"file": str(output)}, summary)
    else:
        say(summary)
        emit(document | {"predictions": _as_objects(rows, predictions)}, text.removesuffix("\n"))


def _kernel_of(
    source: str, stage: str | None, wanted: str | None
) -> tuple["CandidateBundle", "Winner | None"]:
    from workers.kernels.candidates.files import read_candidate
    from workers.kernels.prediction.winner import winner_of

    if not names_a_file(source):
        winner = winner_of(open_board().run(source), stage, wanted)
        status = winner.run.summary().status
        if status in ("failed", "cancelled"):
            say(f"The run is {status}, so this is the best of the kernels that it did score.")
        return winner.candidate, winner
    if stage or wanted:
        raise click.UsageError("--stage and --candidate choose within a run, and a file was given")
    if Path(source).suffix.lower() in (".sqlite", ".db"):
        raise click.UsageError(
            "an archive holds no training rows. Name its run, or save a kernel from it with"
            f" dispatch kernels archive {source} --candidate ID, and give that file with --train."
        )
    return read_candidate(Path(source)), None


def _training_data(winner: "Winner | None", train: Path | None, flags: Flags) -> "TrainingData":
    from dispatch import parse
    from workers.kernels.data.datasets import TrainingData
    from workers.kernels.data.new_rows import read_more_training_rows
    from workers.kernels.tasks.options import DatasetOptions

    options = given_flags(flags, *COLUMN_FLAGS, "noise")
    stored = winner.training_data() if winner else None
    noises = options.get("noise") or (stored.fixed_noises if stored else [])
    has_stored_columns = stored is not None and bool(stored.dataset.columns)
    if train and not has_stored_columns:
        options |= {"data": str(train), "drop_missing": flags["drop_missing"]}
        chosen = parse(DatasetOptions, options, "")
        chosen.check_data()
        dataset, _ = chosen.read()
        return TrainingData(dataset=dataset, fixed_noises=noises)
    if stored is None:
        cause = (
            f"the run {winner.run.id} keeps no rows to fit to" if winner else "a candidate file has no data"
        )
        raise click.UsageError(f"{cause}. Name the training rows with --train FILE.")
    # Repeating the run's own --y does no harm.
    if options.get("y") == stored.dataset.y_name:
        del options["y"]
    if given := [f"--{name}" for name in COLUMN_FLAGS if name in options]:
        raise click.UsageError(
            f"{', '.join(given)}: the run has chosen its columns, and its kernel is made for those"
        )
    dataset = stored.dataset
    if train:
        dataset = read_more_training_rows(train, dataset, flags["drop_missing"])
    return TrainingData(dataset=dataset, fixed_noises=noises)


def _accuracy(rows: "NewRows", predictions: "Predictions") -> "Accuracy | None":
    import numpy as np

    from workers.kernels.evaluators.fitted import accuracy

    if not rows.targets:
        return None
    known = [(target, *predictions[number]) for number, target in rows.targets.items()]
    truth, mean, deviation = np.array(known).T
    return accuracy(truth, mean, deviation)


def _as_objects(rows: "NewRows", predictions: "Predictions") -> list[dict[str, Any]]:
    from workers.kernels.prediction.table_file import added_columns

    mean_column, deviation_column = added_columns(rows.table)
    objects = []
    for number, row in rows.table.rows.items():
        mean, deviation = predictions.get(number, (None, None))
        objects.append({**row, mean_column: mean, deviation_column: deviation})
    return objects
