"""Follows an evaluation to its end, writes its results, and tells the user."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from dispatch import BadInput, Board, Refused, RunView, check_output_folder, mark_as_output
from dispatch.commands import emit, exit_code, follow, print_run, say, warn
from workers.evaluation.commands.shared import results_folder, with_folders
from workers.evaluation.config.loading import load_config
from workers.evaluation.config.sections import EvalConfig, shown_path
from workers.evaluation.request import BASELINE_STAGE, STAGE
from workers.evaluation.results import printing
from workers.evaluation.results.comparison import compare
from workers.evaluation.results.formats import Comparison
from workers.evaluation.results.material import write_material
from workers.evaluation.results.scoring import NoVerdict
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.reading import task_key

_RUN_FAILED = 1


@dataclass(frozen=True)
class OutputOptions:
    folder: Path | None
    material: Path | None
    detach: bool

    def check(self) -> None:
        """Raises BadInput for a folder that cannot be used, so that this is known before anything is paid for."""
        if self.folder and self.material:
            one, other = self.folder.resolve(), self.material.resolve()
            if one.is_relative_to(other) or other.is_relative_to(one):
                raise BadInput("--output and --material need two folders, neither inside the other")
        for folder in (self.folder, self.material):
            if folder:
                check_output_folder(folder)


def follow_and_report(
    board: Board,
    evaluation: Evaluation,
    options: OutputOptions,
    config: EvalConfig | None = None,
    earlier: Evaluation | None = None,
) -> None:
    """`earlier` is the evaluation to compare with, if the baseline is not a stage of this run."""
    run = evaluation.run
    later = with_folders(_collect_command(evaluation), output=options.folder, material=options.material)
    if options.detach:
        emit(run.poll(), run.id)
        say(f"Get its results: {later}")
        if earlier:
            say(f"Compare: dispatch compare {earlier.name} {run.id}")
        return
    say(f"Run {run.id}. If you leave, get its results with: {later}")
    view = follow(run)
    if not evaluation.has_results:
        print_run(view)
        sys.exit(exit_code(view))
    summary = evaluation.summary
    if evaluation.card.state == "planned":
        first = next(evaluation.rows())["card"]
        planned = f"Planned {summary['runs']:,} runs. See one: dispatch show {run.id} {first}"
        emit({**summary, "forecast": view.forecast}, f"{planned}\n{view.forecast}")
        return
    folder = options.folder or _default_folder(evaluation, config)
    sys.exit(_report(board, evaluation, view, earlier, folder, options.material))


def _report(
    board: Board,
    evaluation: Evaluation,
    view: RunView,
    earlier: Evaluation | None,
    folder: Path,
    material: Path | None,
) -> int:
    """Writes and prints the results, and returns the exit code."""
    summary = evaluation.summary
    baseline_stage = _baseline_stage(evaluation, view)
    errors = [
        f"{each.stage}: {each.card.error.message}"
        for each in (evaluation, baseline_stage)
        if each and each.card.error
    ]
    text = printing.summary_text(summary)
    baseline = earlier or baseline_stage
    comparison = None
    if baseline:
        try:
            comparison = compare(baseline, evaluation)
        except (BadInput, NoVerdict, Refused) as reason:
            if not (errors or summary["rehearsal"]):
                errors.append(f"there is no comparison: {reason}")
            text += "\n\nThere is no comparison with the baseline."
        else:
            warn(comparison["warnings"])
            text += f"\n\n{printing.comparison_text(comparison)}"

    _write_results(board, evaluation, baseline_stage, comparison, folder)
    if material:
        with results_folder(material, _collect_command(evaluation)):
            write_material(board, evaluation, material)
    for remark in printing.remarks(summary):
        say(remark)
    say(f"Results: {shown_path(folder)}")
    for error in errors:
        say(f"error: {error}")
    emit({**summary, "comparison": comparison} if baseline else summary, text)
    if view.status == "waiting" and baseline_stage and not baseline_stage.has_results:
        return exit_code(view)
    return _RUN_FAILED if errors else 0


def _baseline_stage(evaluation: Evaluation, view: RunView) -> Evaluation | None:
    """The evaluation that `--baseline ADAPTER` has added to the same run."""
    has_one = any(card.stage == BASELINE_STAGE and card.worker == "eval" for card in view.cards)
    return Evaluation(evaluation.run, BASELINE_STAGE) if has_one and evaluation.stage == STAGE else None


def _write_results(
    board: Board,
    evaluation: Evaluation,
    baseline_stage: Evaluation | None,
    comparison: Comparison | None,
    folder: Path,
) -> None:
    with results_folder(folder, _collect_command(evaluation)):
        evaluation.write(board, folder)
        if baseline_stage and baseline_stage.has_results:
            baseline_stage.write(board, folder / BASELINE_STAGE)
        if comparison:
            (folder / "comparison.json").write_text(json.dumps(comparison, indent=2) + "\n")


def _collect_command(evaluation: Evaluation) -> str:
    return f"dispatch eval --collect {evaluation.name}"


def _default_folder(evaluation: Evaluation, config: EvalConfig | None) -> Path:
    """Beside hermit's results, with the run's id in the name so that nothing is overwritten."""
    design = evaluation.design
    try:
        config = config or load_config(design.config, design.overrides)
        parent = config.path(config.trainer.output_dir) / config.run_name / "eval"
    except BadInput:
        parent = Path("runs", "eval")
    mark_as_output(parent)
    adapter = task_key(Path(design.adapter).name or "adapter")
    return parent / f"{adapter}-{evaluation.name.replace(':', '-')}"
