"""Follows an evaluation to its end, writes its results, and tells the user."""

import json
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from dispatch import BadInput, Board, RunView, check_output_folder, counted, mark_as_output
from dispatch.commands import RUN_FAILED, emit, exit_code, print_run, say, warn
from workers.evaluation.agreement.judges import AGREEMENT, agreement_with
from workers.evaluation.agreement.label_files import JudgeLabels
from workers.evaluation.commands.report_files import ReportFiles
from workers.evaluation.commands.shared import results_folder, wait_for, with_folders
from workers.evaluation.config.loader import load_config
from workers.evaluation.config.sections import EvalConfig, shown_path
from workers.evaluation.reports import plain_text
from workers.evaluation.reports.agreement import agreement_text
from workers.evaluation.request import BASELINE_STAGE, STAGE
from workers.evaluation.results.findings import Findings
from workers.evaluation.results.folder import COMPARISON, KEPT_OUT_OF_GIT, write_results
from workers.evaluation.results.gate import Gate, check_text
from workers.evaluation.results.lineup import Lineup
from workers.evaluation.results.material import write_material
from workers.evaluation.results.source import Results
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.task_sets import task_key


@dataclass(frozen=True)
class OutputOptions:
    folder: Path | None
    material: Path | None
    detach: bool
    reports: ReportFiles = field(default_factory=ReportFiles)
    gate: Gate | None = None
    timeout: float | None = None

    def check(self) -> None:
        """Raises BadInput for what cannot be done, so that this is known before anything is paid for."""
        if self.detach and (self.gate or self.reports.paths):
            raise BadInput(
                "--detach returns before there are results to check or to report."
                " Give the gate's and the reports' flags to `dispatch eval --collect RUN`."
            )
        if self.folder and self.material:
            one, other = self.folder.resolve(), self.material.resolve()
            if one.is_relative_to(other) or other.is_relative_to(one):
                raise BadInput("--output and --material need two folders, neither inside the other")
        folders = [folder for folder in (self.folder, self.material) if folder]
        for folder in folders:
            check_output_folder(folder)
        self.reports.check(folders)


def follow_and_report(
    board: Board,
    evaluation: Evaluation,
    options: OutputOptions,
    config: EvalConfig | None = None,
    earlier: Results | None = None,
    labels: Mapping[str, JudgeLabels] | None = None,
) -> None:
    """`earlier` is the evaluation to compare with, if the baseline is not a stage of this run."""
    run = evaluation.run
    later = with_folders(
        _collect_command(evaluation, earlier), output=options.folder, material=options.material
    )
    options.reports.remove_earlier()
    view = wait_for(run, later, detach=options.detach, timeout=options.timeout)
    # What was read of it before it ended is out of date.
    evaluation = Evaluation(run, evaluation.stage)
    baseline_stage = _baseline_stage(evaluation, view)
    findings = Findings.of(evaluation, earlier or baseline_stage, options.gate)
    if labels and evaluation.has_results:
        findings = replace(findings, agreement=agreement_with(labels, evaluation))
    # They are made now, as the results may be about to replace the baseline's folder.
    reports = options.reports.made_of(findings)
    if not evaluation.has_results:
        print_run(view)
        code = exit_code(view)
    elif evaluation.card.state == "planned":
        _print_plan(findings, view)
        code = 0
    else:
        folder = options.folder or _default_folder(evaluation, config)
        _write_results(board, findings, baseline_stage, folder, options.material)
        code = _print_results(findings, baseline_stage, folder)
        if view.status == "waiting" and baseline_stage and not baseline_stage.has_results:
            code = exit_code(view)
    options.reports.write(reports)
    has_passed = _print_gate(findings)
    sys.exit(code or (0 if has_passed else RUN_FAILED))


def _print_plan(findings: Findings, view: RunView) -> None:
    arms = findings.evaluation.arms
    trials = sum(arm.summary["runs"] for arm in arms)
    first = next(arms[0].rows())["card"]
    planned = f"Planned {counted(trials, 'trial')}. See one: dispatch show {view.run_id} {first}"
    emit({**findings.as_json(), "forecast": view.forecast}, f"{planned}\n{view.forecast}")


def _print_results(
    findings: Findings,
    baseline_stage: Evaluation | None,
    folder: Path,
) -> int:
    """Returns the exit code."""
    evaluation = findings.evaluation
    errors = [
        f"{each.stage}: {each.card.error.message}"
        for each in (evaluation, baseline_stage)
        if each and each.card.error
    ]
    has_failed = bool(errors)
    if evaluation.is_matrix:
        lineup = Lineup.of_matrix(evaluation)
        parts = [
            plain_text.matrix_heading(lineup.summaries),
            plain_text.lineup_text(lineup.summaries, lineup.ranking),
        ]
    else:
        parts = [plain_text.summary_text(evaluation.summary)]
    remarks: list[str] = []
    for arm in findings.arms:
        summary = arm.evaluation.summary
        remarks += plain_text.remarks(summary)
        if arm.comparison:
            warn(arm.comparison["warnings"])
            parts.append(plain_text.comparison_text(arm.comparison))
        elif arm.no_comparison:
            subject = f" of {arm.evaluation.arm}" if arm.evaluation.arm else ""
            parts.append(f"There is no comparison{subject} with the baseline.")
            if not (has_failed or summary["rehearsal"] or summary.get("dropped_after")):
                errors.append(f"there is no comparison{subject}: {arm.no_comparison}")
    for judge, found in findings.agreement.items():
        warn(found["warnings"])
        parts.append(agreement_text(judge, found))
        if not found["answers"]:
            errors.append(f"the judge {judge} has scored none of the labelled answers")
    for remark in dict.fromkeys(remarks):
        say(remark)
    say(f"Results: {shown_path(folder)}")
    for error in errors:
        say(f"error: {error}")
    emit(findings.as_json(), "\n\n".join(parts))
    return RUN_FAILED if errors else 0


def _print_gate(findings: Findings) -> bool:
    """Returns False if there is a gate and it failed."""
    gate = findings.gate
    if gate is None:
        return True
    say("The gate passed:" if gate["passed"] else "error: the gate failed:")
    for check in gate["checks"]:
        if check["passed"] == gate["passed"]:
            say(f"  {check_text(check)}")
    return gate["passed"]


def _baseline_stage(evaluation: Evaluation, view: RunView) -> Evaluation | None:
    """The evaluation that `--baseline ADAPTER` has added to the same run."""
    has_one = any(card.stage == BASELINE_STAGE and card.worker == "eval" for card in view.cards)
    return Evaluation(evaluation.run, BASELINE_STAGE) if has_one and evaluation.card.stage == STAGE else None


def _write_results(
    board: Board,
    findings: Findings,
    baseline_stage: Evaluation | None,
    folder: Path,
    material: Path | None,
) -> None:
    evaluation = findings.evaluation
    # Within the folder, where each arm's files go.
    places = [(arm, str(arm.evaluation.arm) if evaluation.is_matrix else ".") for arm in findings.arms]
    with results_folder(folder, _collect_command(evaluation), (*KEPT_OUT_OF_GIT, AGREEMENT)):
        write_results(board, evaluation, folder)
        if baseline_stage and baseline_stage.has_results:
            write_results(board, baseline_stage, folder / BASELINE_STAGE)
        if findings.agreement:
            (folder / AGREEMENT).write_text(json.dumps(findings.agreement, indent=2) + "\n")
        for arm, place in places:
            if arm.comparison:
                (folder / place / COMPARISON).write_text(json.dumps(arm.comparison, indent=2) + "\n")
    if material:
        with results_folder(material, _collect_command(evaluation)):
            for arm, place in places:
                (material / place).mkdir(exist_ok=True)
                write_material(board, arm.evaluation, material / place)


def _collect_command(evaluation: Evaluation, earlier: Results | None = None) -> str:
    command = f"dispatch eval --collect {evaluation.name}"
    return f"{command} --baseline {shlex.quote(earlier.name)}" if earlier else command


def _default_folder(evaluation: Evaluation, config: EvalConfig | None) -> Path:
    """Beside hermit's results, with the run's id in the name so that nothing is overwritten."""
    design = evaluation.arms[0].design
    try:
        config = config or load_config(design.config, design.overrides)
        parent = config.path(config.trainer.output_dir) / config.run_name / "eval"
    except BadInput:
        parent = Path("runs", "eval")
    mark_as_output(parent)
    adapter = task_key(Path(design.adapter).name or "adapter")
    return parent / f"{adapter}-{re.sub('[:/]', '-', evaluation.name)}"
