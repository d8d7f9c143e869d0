"""What `dispatch eval` and `dispatch rejudge` do: submit, wait, write the results and tell the user."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dispatch import BadInput, Board, NotFound, Problem, Refused, Run
from dispatch.commands import emit, exit_code, follow, open_board, print_run, say, warn
from workers.pipelines import launch, printing
from workers.pipelines.arms import find_arm
from workers.pipelines.comparison import compare
from workers.pipelines.config import EvalConfig, load_config, shown_path
from workers.pipelines.material import refuse_used_folder, write_material
from workers.pipelines.results import Evaluation, make_output_folder
from workers.pipelines.tasks import load_tasks, task_key

_RUN_FAILED = 1


@dataclass(frozen=True)
class Delivery:
    """Where the results go."""

    output: Path | None
    material: Path | None
    detach: bool

    def check(self) -> None:
        """Before anything is paid for."""
        if self.material:
            refuse_used_folder(self.material)
        for folder in filter(None, [self.output, self.material]):
            nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
            if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
                raise BadInput(f"{folder}: results cannot be written there")


def evaluate(
    file: Path, overrides: list[str], settings: dict[str, Any], options: dict[str, Any], delivery: Delivery
) -> None:
    config, board = load_config(file, overrides), open_board()
    delivery.check()
    earlier = _earlier_baseline(board, config, settings)
    documents = launch.evaluation_documents(file, overrides=overrides, **settings)
    _deliver(board, Evaluation(_submit(board, documents, file, options)), delivery, config, earlier)


def rejudge(
    name: str, file: Path | None, overrides: list[str], options: dict[str, Any], delivery: Delivery
) -> None:
    board = open_board()
    source = Evaluation.find(board, name)
    if source.card.state in ("todo", "ready", "running", "waiting"):
        raise Refused(f"{source.name} has not ended. Wait for it, or cancel it.")
    design = source.design
    # Refuses if the run that holds the answers has been pruned.
    board.run(design.acted_in.run_id)
    overrides = overrides if file else [*design.overrides, *overrides]
    config = load_config(file or design.config, overrides)
    delivery.check()
    documents = launch.rejudge_documents(design, config.file, overrides)
    _deliver(board, Evaluation(_submit(board, documents, config.file, options)), delivery, config)


def collect(name: str, delivery: Delivery) -> None:
    board = open_board()
    delivery.check()
    found = Evaluation.find(board, name)
    _deliver(board, Evaluation(found.run, found.stage), delivery, None)


def check(file: Path, overrides: list[str], settings: dict[str, Any], options: dict[str, Any]) -> None:
    from dispatch.testing import inline_board

    config = load_config(file, overrides)
    problems = _task_info_problems(config)
    _earlier_baseline(open_board(), config, settings)
    try:
        tasks = load_tasks(config.path(config.data.tasks), config.split_files)
    except BadInput as error:
        raise BadInput(*error.problems, *problems) from None
    problems += [config.problem(flaw, "data") for flaw in tasks.flaws]
    workflow, runtime_map = launch.evaluation_documents(file, overrides=overrides, **settings)
    try:
        # A board of its own imports the callables here, even when the real nodes are elsewhere.
        with launch.problems_of(file), inline_board() as board:
            report = board.check(workflow, [*options["maps"], runtime_map], mode=options["mode"])
    except BadInput as error:
        problems += error.problems
    if problems:
        raise BadInput(*problems)
    warnings = [launch.reworded(warning, file) for warning in report.warnings]
    warn(warnings)
    sizes = {name: len(ids) for name, ids in tasks.splits.items()}
    counts = ", ".join(f"{name} {size:,}" for name, size in ({"tasks": len(tasks.tasks)} | sizes).items())
    checked = {"ok": True, "tasks": len(tasks.tasks), "splits": sizes, "warnings": warnings}
    emit(checked, f"{shown_path(file)}: no problems ({counts}).")


def _task_info_problems(config: EvalConfig) -> list[Problem]:
    if config.task_info and not (config.path(config.task_info) / "README.md").is_file():
        return [config.problem(f"{config.task_info} should be a folder with a README.md", "task_info")]
    return []


def _earlier_baseline(board: Board, config: EvalConfig, settings: dict[str, Any]) -> Evaluation | None:
    """If the baseline names a run, return that and take it out of the settings."""
    written = settings["baseline"]
    if written is None or find_arm(written, config, Path.cwd()):
        return None
    try:
        earlier = Evaluation.find(board, written)
    except NotFound as error:
        raise BadInput(f'--baseline: "{written}" is not "none", an adapter or a run. {error}') from None
    if earlier.summary["mean_score"] is None:
        raise BadInput(f"--baseline: {earlier.name} has no scores")
    tasks = load_tasks(config.path(config.data.tasks), config.split_files).split(settings["split"])
    if not earlier.tasks().keys() & {str(task["id"]) for task in tasks[: settings["limit"]]}:
        raise BadInput(
            f"--baseline: {earlier.name} has none of these tasks. Its split was {earlier.design.split}."
        )
    settings["baseline"] = None
    return earlier


def _submit(board: Board, documents: launch.Documents, file: Path, options: dict[str, Any]) -> Run:
    workflow, runtime_map = documents
    others = {name: value for name, value in options.items() if name != "maps"}
    with launch.problems_of(file):
        run = board.submit(workflow, [*options["maps"], runtime_map], **others)
    warn([launch.reworded(warning, file) for warning in run.warnings])
    return run


def _deliver(
    board: Board,
    evaluation: Evaluation,
    delivery: Delivery,
    config: EvalConfig | None,
    earlier: Evaluation | None = None,
) -> None:
    run = evaluation.run
    flags = "".join(
        f" --{name} {folder}" for name in ("output", "material") if (folder := getattr(delivery, name))
    )
    later = f"dispatch eval --collect {evaluation.name}{flags}"
    if delivery.detach:
        emit(run.poll(), run.id)
        say(
            f"Get its results: {later}"
            + (f"\nCompare: dispatch compare {earlier.name} {run.id}" if earlier else "")
        )
        return
    say(f"Run {run.id}. If you leave, get its results with: {later}")
    view = follow(run)
    if not evaluation.has_results:
        print_run(view)
        sys.exit(exit_code(view))
    summary = evaluation.summary
    if evaluation.card.state == "planned":
        first = next(evaluation.rows())["card"]
        emit(summary, f"Planned {summary['runs']:,} runs. See one: dispatch show {run.id} {first}")
        return
    folder = delivery.output or _default_folder(evaluation, config)
    evaluation.write(board, folder)
    if delivery.material:
        write_material(board, evaluation, delivery.material)
    text, baseline = printing.summary_text(summary), earlier
    if evaluation.stage == launch.STAGE and any(
        (card.stage, card.worker) == (launch.BASELINE_STAGE, "eval") for card in view.cards
    ):
        baseline = Evaluation(run, launch.BASELINE_STAGE)
        if baseline.has_results:
            baseline.write(board, folder / launch.BASELINE_STAGE)
    if baseline:
        summary["comparison"] = _comparison(baseline, evaluation, folder)
        text += f"\n\n{printing.comparison_text(summary['comparison'])}" if summary["comparison"] else ""
    failed = [each.card for each in (evaluation, baseline) if each and each.run is run and each.card.error]
    for line in [*printing.remarks(summary), f"Results: {shown_path(folder)}"]:
        say(line)
    for card in failed:
        say(f"error: {card.stage}: {card.error and card.error.message}")
    emit(summary, text)
    sys.exit(_RUN_FAILED if failed else 0)


def _comparison(baseline: Evaluation, evaluation: Evaluation, folder: Path) -> dict[str, Any] | None:
    try:
        compared = compare(baseline, evaluation)
    except (BadInput, Refused) as error:
        warn([f"there is no comparison: {error}"])
        return None
    warn(compared["warnings"])
    (folder / "comparison.json").write_text(json.dumps(compared, indent=2) + "\n")
    return compared


def _default_folder(evaluation: Evaluation, config: EvalConfig | None) -> Path:
    """Beside hermit's, with the run's id in the name so that nothing is overwritten."""
    design = evaluation.design
    try:
        config = config or load_config(design.config, design.overrides)
        parent = config.path(config.trainer.output_dir) / config.run_name / "eval"
    except BadInput:
        parent = Path("runs", "eval")
    make_output_folder(parent)
    return parent / f"{task_key(Path(design.adapter).name or 'adapter')}-{evaluation.name.replace(':', '-')}"
