"""Finds the earlier results that `--baseline` names, and checks them before the new evaluation is paid for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dispatch import BadInput, Board, NotFound, misspelling_of
from workers.evaluation.commands.output import OutputOptions
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.preflight.arms import find_arm
from workers.evaluation.results.comparison import arm_with, require_verdict, shared_tasks
from workers.evaluation.results.files import saved_summary
from workers.evaluation.results.folder import ResultsFolder, find_results, standalone_folder
from workers.evaluation.results.gate import Gate
from workers.evaluation.results.scoring import NoVerdict
from workers.evaluation.results.source import Results
from workers.evaluation.tasks.identity import field_digests
from workers.evaluation.tasks.task_sets import Task

# An arm's settings, and the tasks that it will run. Without a matrix there is one, and it has no settings.
PlannedArm = tuple[Mapping[str, Any], Sequence[Task]]


def earlier_baseline(board: Board, config: EvalConfig, written: str | None) -> Results | None:
    """None if `--baseline` names an adapter, which is still to be run."""
    if written is None or written == "none":
        return None
    for path in (config.path(written, Path.cwd()), config.path(written)):
        if standalone_folder(path) or saved_summary(path):
            return find_baseline(board, str(path))
    if find_arm(written, config, Path.cwd()):
        return None
    return find_baseline(board, written, 'is not "none", an adapter, a results folder or a run')


def find_baseline(board: Board, written: str, unknown: str = "is not a results folder or a run") -> Results:
    try:
        return find_results(board, written)
    except NotFound as error:
        meant = _folder_meant(Path(written))
        advice = f'Did you mean "{meant}"?' if meant else error
        raise BadInput(f'--baseline: "{written}" {unknown}. {advice}') from None


def _folder_meant(written: Path) -> Path | None:
    folders = [each.name for each in written.parent.glob("*/") if each.name != written.name]
    name = misspelling_of(written.name, folders)
    return written.with_name(name) if name else None


def refuse_unfit_baseline(baseline: Results, arms: Sequence[PlannedArm], gate: Gate | None) -> None:
    for settings, tasks in arms:
        counterpart = arm_with(settings, baseline) if baseline.is_matrix else baseline
        try:
            require_verdict(counterpart)
        except NoVerdict as reason:
            raise BadInput(f"--baseline: {reason}") from None
        chosen = {str(task["id"]): field_digests(task) for task in tasks}
        label = f"the baseline {counterpart.name} (split {counterpart.summary['split']})"
        shared_tasks(label, counterpart.sheet.fields, "this evaluation", chosen)
        if (
            gate
            and gate.fails_on_worse
            and (problem := gate.baseline_problem(counterpart, chosen, len(arms)))
        ):
            raise BadInput(f"--fail-on worse: {problem}")


def refuse_replacing_baseline(baseline: Results | None, output: OutputOptions) -> None:
    if not (output.gate and output.folder and isinstance(baseline, ResultsFolder)):
        return
    if baseline.folder.resolve().is_relative_to(output.folder.resolve()):
        raise BadInput(
            "--output would replace the baseline even if the gate failed, and the next run would then pass."
            " Name another folder."
        )
