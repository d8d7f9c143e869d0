"""What `dispatch refine` does: forecast, submit, follow and export."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dispatch import BadInput, Board, CardView, Run, RunView, check_output_folder, format_usd, output_folder
from dispatch.commands import emit, exit_code, follow, open_board, print_run, say, warn
from workers.base.starting import RunRequest
from workers.evaluation.config import load_config, refuse_idle_overrides, shown_path
from workers.evaluation.tasks.reading import load_tasks
from workers.meta_harness.refine import forecast, wording
from workers.meta_harness.refine.exports import best_key
from workers.meta_harness.refine.plan import Tasks, make_plan
from workers.meta_harness.refine.report import write_report
from workers.meta_harness.refine.settings import read_section
from workers.meta_harness.refine.state import FINALIST, Refinement
from workers.meta_harness.refine.view import latest

_STAGE = "refine"


@dataclass(frozen=True)
class Request:
    config: Path | None
    overrides: tuple[str, ...]
    max_rounds: int | None
    candidates: int | None
    adapter: str | None
    output: Path | None
    detach: bool
    run: str | None
    maps: tuple[str, ...]
    mode: Any
    budget_usd: float | None
    key: str | None


def carry_out(request: Request) -> int:
    """The exit code."""
    if (request.config is None) == (request.run is None):
        raise BadInput("give either a CONFIG to refine, or --run RUN to follow an earlier refinement")
    if request.run and (ignored := _for_a_new_run(request)):
        raise BadInput(f"--run follows an earlier refinement, so {ignored[0]} would have no effect")
    if request.output:
        check_output_folder(request.output)
    board, said = open_board(), set[str]()
    run = _submit(board, request, request.config, said) if request.config else board.run(str(request.run))
    stage = next((card.stage for card in run.poll().cards if card.worker == "refine"), None)
    if stage is None:
        raise BadInput(f"{run.id} is not a refinement")
    later = f"dispatch refine --run {run.id}"
    if request.output:
        later += f" --output {shlex.quote(str(request.output))}"
    if request.detach:
        say(f"Follow it and export the finalist: {later}")
        emit({"run_id": run.id}, run.id)
        return 0
    view = follow(run, log_of=stage, already_said=said, follow_command=later)
    if refinement := latest(run, stage):
        folder = request.output or Path("refinements", run.id)
        _export(run, stage, refinement, folder)
        _print(view, stage, refinement, folder)
    else:
        print_run(view)
    return exit_code(view)


def _for_a_new_run(request: Request) -> list[str]:
    """The options given that only a new refinement reads."""
    given = {
        "--max-rounds": request.max_rounds,
        "--candidates": request.candidates,
        "--adapter": request.adapter,
        "--detach": request.detach or None,
        "--map": request.maps or None,
        "--mode": request.mode,
        "--budget-usd": request.budget_usd,
        "--key": request.key,
    }
    return [flag for flag, value in given.items() if value is not None]


def _submit(board: Board, request: Request, file: Path, said: set[str]) -> Run:
    overrides = list(request.overrides)
    if adapter := request.adapter:
        # Relative to the shell if it is there, and otherwise to the config.
        start = str(Path(adapter).absolute()) if adapter != "none" and Path(adapter).exists() else adapter
        overrides.append(f"refine.adapter={json.dumps(start, ensure_ascii=False)}")
    limits = {"max_rounds": request.max_rounds, "candidates": request.candidates}
    overrides += [f"refine.{key}={value}" for key, value in limits.items() if value]
    refuse_idle_overrides(overrides)
    config = load_config(file, overrides)
    tasks = load_tasks(config.path(config.data.tasks), config.split_files)
    plan = make_plan(config, read_section(config), tasks, _STAGE)
    expected = forecast.forecast(plan, Tasks.of(plan, tasks), board.records)
    for line in [
        *wording.forecast_lines(expected),
        *(f"warning: {each}" for each in wording.forecast_warnings(expected)),
    ]:
        said.add(line)
        say(line)
    if problem := forecast.budget_problem(plan, expected, request.budget_usd):
        raise BadInput(problem)
    workflow = {"workflow_id": f"refine-{config.run_name}"[:200], "stages": [{"id": _STAGE, "role": _STAGE}]}
    run = RunRequest(workflow, _STAGE, "refine", {"config": str(config.file), "overrides": overrides}).submit(
        board, maps=request.maps, mode=request.mode, key=request.key, budget_usd=request.budget_usd
    )
    warn(run.warnings)
    say(f"Run {run.id}")
    return run


def _cost(view: RunView) -> str:
    unknown = view.unknown_cost_attempts if view.cost_usd else 0
    known = format_usd(view.cost_usd if view.cost_usd or not view.unknown_cost_attempts else None)
    return known + (f", and {unknown:,} calls of unknown cost" if unknown else "")


def _export(run: Run, stage: str, refinement: Refinement, folder: Path) -> None:
    card: CardView = run.card(stage, whole=False)
    if card.state not in ("completed", "failed"):
        # Until the card has ended, its children hold what there is.
        keys = (FINALIST, best_key(refinement.finalist))
        holders = [each for key in keys for each in run.cards(parent=stage, search=f"{stage}/{key}", limit=1)]
        card = holders[0] if holders else card.model_copy(update={"artifacts": {}})
    try:
        with output_folder(folder):
            for name in card.artifacts.keys() - {"adapter"}:
                run.save_artifact(card.stage, name, folder / name)
            if "report.md" not in card.artifacts:
                write_report(refinement, folder)
    except (BadInput, OSError) as error:
        raise BadInput(f"{error}", f"Nothing is lost: dispatch refine --run {run.id} --output DIR") from None


def _print(view: RunView, stage: str, refinement: Refinement, folder: Path) -> None:
    card = next(each for each in view.cards if each.stage == stage)
    finalist = folder / FINALIST if (folder / FINALIST).is_dir() else None
    lines = [wording.headline(refinement), f"Cost: {_cost(view)}"]
    lines += [f"Finalist: {shown_path(finalist)}"] if finalist else []
    lines.append(f"Report: {shown_path(folder / 'report.md')}")
    if card.waiting_for == "approval":
        subject = refinement.candidate(refinement.finalist).hash
        lines += [
            f"\n{refinement.diff}\nNext:",
            f"  dispatch approve {view.run_id} {stage} --subject {subject}",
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
        "finalist_dir": finalist and str(finalist.absolute()),
    }
    emit(refinement.model_dump() | extra, "\n".join(lines))
