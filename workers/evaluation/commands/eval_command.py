"""What `dispatch eval` and `dispatch rejudge` do: submit, wait, write the results and tell the user."""

import json
import shlex
import sys
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

from dispatch import (
    UNFINISHED,
    BadInput,
    Board,
    NotFound,
    Problem,
    Refused,
    Run,
    check_output_folder,
    mark_as_output,
    output_folder,
)
from dispatch.commands import emit, exit_code, follow, open_board, print_run, say, warn
from workers.base.starting import RunOptions, RunRequest
from workers.evaluation.arms import find_arm
from workers.evaluation.config import EvalConfig, load_config, refuse_idle_overrides, shown_path
from workers.evaluation.request import BASELINE_STAGE, STAGE, evaluation_request, rejudge_request
from workers.evaluation.results import printing
from workers.evaluation.results.comparison import compare, require_verdict, shared_tasks
from workers.evaluation.results.material import write_material
from workers.evaluation.results.scoring import NoVerdict
from workers.evaluation.results.stored import Evaluation, saved_summary
from workers.evaluation.tasks.checks import refuse_changed_questions
from workers.evaluation.tasks.reading import load_tasks, task_key

_RUN_FAILED = 1
_OF_REFINING = ("refine", "start_from")
# Keys of the config that have done their work once the answers are stored.
_OF_ACTING = (*_OF_REFINING, "agent", "pipeline", "eval.repeats", "data.train", "data.val", "data.test")


@dataclass(frozen=True)
class Delivery:
    """Where the results go."""

    output: Path | None
    material: Path | None
    detach: bool

    def check(self) -> None:
        """Before anything is paid for."""
        folders = [folder.resolve() for folder in (self.output, self.material) if folder]
        if len(folders) == 2 and any(one.is_relative_to(other) for one, other in permutations(folders)):
            raise BadInput("--output and --material need two folders, neither inside the other")
        for folder in filter(None, [self.output, self.material]):
            check_output_folder(folder)


def evaluate(
    file: Path, overrides: list[str], settings: dict[str, Any], options: RunOptions, delivery: Delivery
) -> None:
    config, board = _load(file, overrides), open_board()
    delivery.check()
    earlier = _earlier_baseline(board, config, settings)
    request = evaluation_request(file, overrides=overrides, **_beside(earlier, settings))
    _deliver(board, Evaluation(_submit(board, request, options)), delivery, config, earlier)


def rejudge(
    name: str, file: Path | None, overrides: list[str], options: RunOptions, delivery: Delivery
) -> None:
    board = open_board()
    source = Evaluation.find(board, name)
    if source.card.state in UNFINISHED:
        raise Refused(f"{source.name} has not ended. Wait for it, or cancel it.")
    design = source.design
    # Refuses if the run that holds the answers has been pruned.
    board.run(design.acted_in.run_id)
    given, overrides = overrides, overrides if file else [*design.overrides, *overrides]
    config = load_config(file or design.config, overrides)
    refuse_idle_overrides(given, _OF_ACTING if config.judge_takes_default_model else [*_OF_ACTING, "model"])
    today = load_tasks(config.path(config.data.tasks), config.split_files)
    refuse_changed_questions(config, source.tasks(), today)
    delivery.check()
    request = rejudge_request(design, config.file, overrides)
    _deliver(board, Evaluation(_submit(board, request, options)), delivery, config)


def collect(name: str, delivery: Delivery) -> None:
    board = open_board()
    delivery.check()
    found = Evaluation.find(board, name)
    _deliver(board, Evaluation(found.run, found.stage), delivery, None)


def check(
    file: Path, overrides: list[str], settings: dict[str, Any], options: RunOptions, delivery: Delivery
) -> None:
    from dispatch.testing import inline_board

    config = _load(file, overrides)
    problems = _task_info_problems(config)
    delivery.check()
    settings = _beside(_earlier_baseline(open_board(), config, settings), settings)
    try:
        tasks = load_tasks(config.path(config.data.tasks), config.split_files)
    except BadInput as error:
        raise BadInput(*error.problems, *problems) from None
    request = evaluation_request(file, overrides=overrides, **settings)
    try:
        # A board of its own imports the callables here, even when the real nodes are elsewhere.
        with inline_board() as board:
            report = request.check(board, **options)
    except BadInput as error:
        problems += error.problems
    if problems:
        raise BadInput(*problems)
    warnings = report.warnings
    warn(warnings)
    sizes = {name: len(ids) for name, ids in tasks.splits.items()}
    counts = ", ".join(f"{name} {size:,}" for name, size in ({"tasks": len(tasks.tasks)} | sizes).items())
    checked = {"ok": True, "tasks": len(tasks.tasks), "splits": sizes, "warnings": warnings}
    outcome = "no problems"
    if warnings:
        outcome = f"it can run, with {len(warnings)} warning{'s' if len(warnings) > 1 else ''}"
    emit(checked, f"{shown_path(file)}: {outcome} ({counts}).")


def _load(file: Path, overrides: list[str]) -> EvalConfig:
    config = load_config(file, overrides)
    agent_has_its_model = config.agent.role or config.agent.params.get("model")
    is_model_idle = agent_has_its_model and not config.judge_takes_default_model
    refuse_idle_overrides(overrides, [*_OF_REFINING, "model"] if is_model_idle else _OF_REFINING)
    return config


def _task_info_problems(config: EvalConfig) -> list[Problem]:
    if config.task_info and not (config.path(config.task_info) / "README.md").is_file():
        return [config.problem(f"{config.task_info} should be a folder with a README.md", "task_info")]
    return []


def _earlier_baseline(board: Board, config: EvalConfig, settings: dict[str, Any]) -> Evaluation | None:
    """The evaluation that the baseline names, if it is not an adapter to be run."""
    written = settings["baseline"]
    if written is None:
        return None
    paths = [] if written == "none" else [config.path(written, Path.cwd()), config.path(written)]
    results = next((str(path) for path in paths if saved_summary(path)), None)
    if not results and find_arm(written, config, Path.cwd()):
        return None
    try:
        earlier = Evaluation.find(board, results or written)
        require_verdict(earlier)
    except NotFound as error:
        raise BadInput(f'--baseline: "{written}" is not "none", an adapter or a run. {error}') from None
    except NoVerdict as reason:
        raise BadInput(f"--baseline: {reason}") from None
    tasks = load_tasks(config.path(config.data.tasks), config.split_files).split(settings["split"])
    chosen = {str(task["id"]): task for task in tasks[: settings["limit"]]}
    shared_tasks(
        f"the baseline {earlier.name} (split {earlier.design.split})",
        earlier.tasks(),
        "this evaluation",
        chosen,
    )
    return earlier


def _beside(earlier: Evaluation | None, settings: dict[str, Any]) -> dict[str, Any]:
    """The eval role's settings. An earlier evaluation takes the place of the baseline's arm."""
    if earlier is None:
        return settings
    compared_with = {"name": earlier.name, "judge_digest": earlier.summary["judge_digest"]}
    return settings | {"baseline": None, "compared_with": compared_with}


def _submit(board: Board, request: RunRequest, options: RunOptions) -> Run:
    run = request.submit(board, **options)
    warn(run.warnings)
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
        f" --{name} {shlex.quote(str(folder))}"
        for name in ("output", "material")
        if (folder := getattr(delivery, name))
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
    arms = [evaluation]
    if evaluation.stage == STAGE and any(
        (card.stage, card.worker) == (BASELINE_STAGE, "eval") for card in view.cards
    ):
        arms.append(Evaluation(run, BASELINE_STAGE))
    errors = [f"{arm.stage}: {arm.card.error.message}" for arm in arms if arm.card.error]
    text, compared = printing.summary_text(summary), None
    if baseline := earlier or next(iter(arms[1:]), None):
        try:
            compared = compare(baseline, evaluation)
        except (BadInput, NoVerdict, Refused) as reason:
            if not (errors or summary["rehearsal"]):
                errors.append(f"there is no comparison: {reason}")
            text += "\n\nThere is no comparison with the baseline."
        else:
            warn(compared["warnings"])
            text += f"\n\n{printing.comparison_text(compared)}"
        summary = summary | {"comparison": compared}
    try:
        _write(board, arms, compared, folder, delivery.material)
    except BadInput as error:
        raise BadInput(
            *error.problems, f"Nothing is lost: dispatch eval --collect {evaluation.name} --output DIR"
        ) from None
    for line in [*printing.remarks(summary), f"Results: {shown_path(folder)}"]:
        say(line)
    for error_line in errors:
        say(f"error: {error_line}")
    emit(summary, text)
    if view.status == "waiting" and not all(arm.has_results for arm in arms):
        sys.exit(exit_code(view))
    sys.exit(_RUN_FAILED if errors else 0)


def _write(
    board: Board, arms: list[Evaluation], compared: dict[str, Any] | None, folder: Path, material: Path | None
) -> None:
    evaluation, *others = arms
    with output_folder(folder):
        evaluation.write(board, folder)
        for baseline in others:
            if baseline.has_results:
                baseline.write(board, folder / BASELINE_STAGE)
        if compared:
            (folder / "comparison.json").write_text(json.dumps(compared, indent=2) + "\n")
    if material:
        with output_folder(material):
            write_material(board, evaluation, material)


def _default_folder(evaluation: Evaluation, config: EvalConfig | None) -> Path:
    """Beside hermit's, with the run's id in the name so that nothing is overwritten."""
    design = evaluation.design
    try:
        config = config or load_config(design.config, design.overrides)
        parent = config.path(config.trainer.output_dir) / config.run_name / "eval"
    except BadInput:
        parent = Path("runs", "eval")
    mark_as_output(parent)
    return parent / f"{task_key(Path(design.adapter).name or 'adapter')}-{evaluation.name.replace(':', '-')}"
