"""What `dispatch refine` does: forecast, submit, follow and export."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from dispatch import BadInput, Board, CardView, Run, RunView, check_output_folder
from dispatch.commands import cost_text, emit, exit_code, open_board, print_run, say
from workers.base.run_request import RunOptions, RunRequest
from workers.evaluation.commands.shared import results_folder, submit, wait_for, with_folders
from workers.evaluation.config.loader import load_config
from workers.evaluation.config.overrides import refuse_unused_overrides
from workers.evaluation.config.sections import EvalConfig, shown_path
from workers.evaluation.tasks.task_sets import tasks_of
from workers.meta_harness.refine import messages
from workers.meta_harness.refine.candidates.exports import best_key
from workers.meta_harness.refine.planning.checks import check_plan
from workers.meta_harness.refine.planning.forecast import budget_problem, forecast
from workers.meta_harness.refine.planning.plan import RefinementTasks, make_plan
from workers.meta_harness.refine.planning.settings import limit_overrides, read_section
from workers.meta_harness.refine.report import write_report
from workers.meta_harness.refine.state import BASELINE, FINALIST, Refinement
from workers.meta_harness.refine.view import latest

_STAGE = "refine"


@dataclass(frozen=True)
class RefineFlags:
    """The flags that stand for keys of the config's `refine` section."""

    max_rounds: int | None
    candidates: int | None
    adapter: str | None

    def as_overrides(self) -> list[str]:
        overrides = []
        if adapter := self.adapter:
            # A relative path starts at the shell's folder if it is found there, and otherwise at the config.
            if adapter != "none" and Path(adapter).exists():
                adapter = str(Path(adapter).absolute())
            overrides.append(f"refine.adapter={json.dumps(adapter, ensure_ascii=False)}")
        return overrides + limit_overrides(self.max_rounds, self.candidates)


def start(
    file: Path,
    overrides: list[str],
    flags: RefineFlags,
    options: RunOptions,
    output: Path | None,
    *,
    detach: bool,
    timeout: float | None,
) -> int:
    """Submits a refinement and follows it. Returns the exit code."""
    if output:
        check_output_folder(output)
    board = open_board()
    overrides = [*overrides, *flags.as_overrides()]
    refuse_unused_overrides(overrides)
    config = load_config(file, overrides)
    forecast_lines = _say_forecast(board, config, options.get("budget_usd"))
    workflow = {"workflow_id": f"refine-{config.run_name}"[:200], "stages": [{"id": _STAGE, "role": _STAGE}]}
    settings = {"config": str(config.file), "overrides": overrides}
    run = submit(board, RunRequest(workflow, _STAGE, "refine", settings), options)
    return _follow_and_export(run, output, timeout, detach=detach, already_said=forecast_lines)


def collect(name: str, output: Path | None, timeout: float | None) -> int:
    """Follows an earlier refinement. Returns the exit code."""
    if output:
        check_output_folder(output)
    return _follow_and_export(open_board().run(name), output, timeout)


def _say_forecast(board: Board, config: EvalConfig, budget_usd: float | None) -> list[str]:
    """Returns the lines that it has said. Raises BadInput if the plan is faulty or the budget too small."""
    tasks = tasks_of(config)
    section = read_section(config)
    plan = make_plan(config, section, tasks, _STAGE)
    check_plan(config, section, tasks, plan)
    expected = forecast(plan, RefinementTasks.of(plan, tasks), board.records)
    lines = messages.forecast_lines(expected)
    for line in lines:
        say(line)
    if problem := budget_problem(plan, expected, budget_usd):
        raise BadInput(problem)
    return lines


def _follow_and_export(
    run: Run,
    output: Path | None,
    timeout: float | None,
    *,
    detach: bool = False,
    already_said: Collection[str] = (),
) -> int:
    stage = next((card.stage for card in run.poll().cards if card.worker == "refine"), None)
    if stage is None:
        raise BadInput(f"{run.id} is not a refinement")
    later = with_folders(_collect_command(run), output=output)
    view = wait_for(run, later, detach=detach, timeout=timeout, log_of=stage, already_said=already_said)
    if refinement := latest(run, stage):
        folder = _folder_for(view, refinement, output)
        _export(run, stage, refinement, folder)
        _print(view, stage, refinement, folder)
    else:
        print_run(view)
    return exit_code(view)


def _collect_command(run: Run) -> str:
    return f"dispatch refine --collect {run.id}"


def _folder_for(view: RunView, refinement: Refinement, output: Path | None) -> Path:
    default = Path("refinements", view.run_id)
    has_stopped_with_nothing = view.status in ("failed", "cancelled") and refinement.finalist == BASELINE
    if output and (output / FINALIST).exists() and has_stopped_with_nothing:
        say(f"{shown_path(output)} is left as it was, since this run stopped before it found anything.")
        return default
    return output or default


def _export(run: Run, stage: str, refinement: Refinement, folder: Path) -> None:
    holder = _artifact_holder(run, stage, refinement)
    with results_folder(folder, _collect_command(run)):
        if holder:
            # `adapter` is for later stages, and repeats the finalist or the baseline.
            for name in holder.artifacts.keys() - {"adapter"}:
                run.save_artifact(holder.stage, name, folder / name)
        # A child's report was written before the refinement's fate was known.
        if not (holder and holder.stage == stage and "report.md" in holder.artifacts):
            write_report(refinement, folder)


def _artifact_holder(run: Run, stage: str, refinement: Refinement) -> CardView | None:
    """The refinement's card once it has ended. Until then, its children hold what there is."""
    card = run.card(stage, whole=False)
    if card.state in ("completed", "failed"):
        return card
    for key in (FINALIST, best_key(refinement.finalist)):
        if found := run.cards(parent=stage, search=f"{stage}/{key}", limit=1):
            return found[0]
    return None


def _print(view: RunView, stage: str, refinement: Refinement, folder: Path) -> None:
    card = next(each for each in view.cards if each.stage == stage)
    finalist = folder / FINALIST if (folder / FINALIST).is_dir() else None
    lines = [messages.headline(refinement), f"Cost: {cost_text(view)}"]
    if finalist:
        lines.append(f"Finalist: {shown_path(finalist)}")
    lines.append(f"Report: {shown_path(folder / 'report.md')}")
    if card.waiting_for == "approval" and view.status != "moved":
        lines += [
            f"\n{refinement.diff}\nNext:",
            f"  dispatch approve {view.run_id} {stage} --subject {refinement.best.hash}",
            f"  dispatch reject {view.run_id} {stage}",
        ]
    elif card.error and not refinement.decision:
        say(f"error: {card.error.code}: {card.error.message}")
    elif card.why:
        say(f"{card.why}: {card.next_command}" if card.next_command else card.why)
    extra = {
        "status": view.status,
        "error": card.error,
        "cost_usd": view.cost_usd,
        "output_dir": str(folder.absolute()),
        "finalist_dir": str(finalist.absolute()) if finalist else None,
    }
    emit(refinement.model_dump() | extra, "\n".join(lines))
