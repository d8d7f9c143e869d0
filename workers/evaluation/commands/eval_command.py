"""What `dispatch eval` and `dispatch rejudge` check and submit."""

from dataclasses import asdict, dataclass
from pathlib import Path

from dispatch import UNFINISHED, BadInput, Board, Problem, Refused
from dispatch.commands import emit, open_board, warn
from workers.base.starting import RunOptions, RunRequest
from workers.evaluation.commands.baselines import (
    earlier_baseline,
    find_baseline,
    refuse_replacing_baseline,
    refuse_unfit_baseline,
)
from workers.evaluation.commands.output import OutputOptions, follow_and_report
from workers.evaluation.commands.shared import submit
from workers.evaluation.config.loading import load_config
from workers.evaluation.config.overrides import refuse_unused_overrides
from workers.evaluation.config.sections import EvalConfig, shown_path
from workers.evaluation.preflight.task_checks import refuse_changed_questions
from workers.evaluation.request import evaluation_request, rejudge_request
from workers.evaluation.results.source import Results
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.choosing import choose_tasks
from workers.evaluation.tasks.reading import TaskSet, tasks_of

_REFINING_KEYS = ("refine", "start_from")
# Keys of the config that have done their work once the answers are stored.
_ACTING_KEYS = (
    "agent",
    "pipeline",
    "eval.repeats",
    "data.train",
    "data.val",
    "data.test",
    "data.split",
    "data.filter",
)


@dataclass(frozen=True)
class EvalFlags:
    """The flags that become settings of the eval role. One that is None was not given."""

    adapter: str | None
    baseline: str | None
    split: str | None
    repeats: int | None
    limit: int | None
    sample: int | None
    seed: int | None


def evaluate(
    file: Path, overrides: list[str], flags: EvalFlags, options: RunOptions, output: OutputOptions
) -> None:
    config = _load(file, overrides)
    board = open_board()
    output.check()
    earlier = _checked_baseline(board, config, flags, output)
    run = submit(board, _request(file, overrides, flags, earlier), options)
    follow_and_report(board, Evaluation(run), output, config, earlier)


def rejudge(
    name: str, file: Path | None, overrides: list[str], options: RunOptions, output: OutputOptions
) -> None:
    board = open_board()
    source = Evaluation.find(board, name)
    if source.card.state in UNFINISHED:
        raise Refused(f"{source.name} has not ended. Wait for it, or cancel it.")
    design = source.design
    all_overrides = overrides if file else [*design.overrides, *overrides]
    config = load_config(file or design.config, all_overrides)
    if config.data.harbor or design.ran_in_containers:
        raise Refused(
            "Harbor tasks cannot be judged again: a verifier needs the container in which the agent worked,"
            " and that is gone. Evaluate again."
        )
    ignored_keys = [*_REFINING_KEYS, *_ACTING_KEYS]
    if not config.judge_takes_default_model:
        ignored_keys.append("model")
    refuse_unused_overrides(overrides, ignored_keys)
    today = tasks_of(config)
    refuse_changed_questions(config, source.tasks(), today)
    output.check()
    run = submit(board, rejudge_request(design, config.file, all_overrides), options)
    follow_and_report(board, Evaluation(run), output, config)


def collect(name: str, baseline: str | None, output: OutputOptions) -> None:
    board = open_board()
    output.check()
    evaluation = Evaluation.find(board, name)
    earlier = find_baseline(board, baseline) if baseline is not None else None
    refuse_replacing_baseline(earlier, output)
    follow_and_report(board, evaluation, output, earlier=earlier)


def check(
    file: Path, overrides: list[str], flags: EvalFlags, options: RunOptions, output: OutputOptions
) -> None:
    from dispatch.testing import inline_board

    config = _load(file, overrides)
    problems = _task_info_problems(config)
    output.check()
    earlier = _checked_baseline(open_board(), config, flags, output)
    try:
        tasks = tasks_of(config)
    except BadInput as error:
        raise BadInput(*error.problems, *problems) from None
    try:
        # A board of its own imports the callables here, even when the real nodes are elsewhere.
        with inline_board() as board:
            report = _request(file, overrides, flags, earlier).check(board, **options)
    except BadInput as error:
        problems += error.problems
    if problems:
        raise BadInput(*problems)
    _print_check(file, tasks, report.warnings)


def _print_check(file: Path, tasks: TaskSet, warnings: list[str]) -> None:
    warn(warnings)
    outcome = "no problems"
    if warnings:
        outcome = f"it can run, with {len(warnings)} warning{'s' if len(warnings) > 1 else ''}"
    sizes = {name: len(ids) for name, ids in tasks.splits.items()}
    counts = [f"tasks {len(tasks.kept):,}", *(f"{name} {size:,}" for name, size in sizes.items())]
    checked = {"ok": True, "tasks": len(tasks.kept), "splits": sizes, "warnings": warnings}
    emit(checked, f"{shown_path(file)}: {outcome} ({', '.join(counts)}).")


def _load(file: Path, overrides: list[str]) -> EvalConfig:
    config = load_config(file, overrides)
    ignored_keys = list(_REFINING_KEYS)
    agent_has_its_model = config.agent.role or config.agent.params.get("model")
    if agent_has_its_model and not config.judge_takes_default_model:
        ignored_keys.append("model")
    refuse_unused_overrides(overrides, ignored_keys)
    return config


def _task_info_problems(config: EvalConfig) -> list[Problem]:
    if config.task_info and not (config.path(config.task_info) / "README.md").is_file():
        return [config.problem(f"{config.task_info} should be a folder with a README.md", "task_info")]
    return []


def _checked_baseline(
    board: Board, config: EvalConfig, flags: EvalFlags, output: OutputOptions
) -> Results | None:
    """The results that `--baseline` names. What would spoil the comparison or the gate is refused now."""
    if output.gate and output.gate.fails_on_worse and flags.baseline is None:
        raise BadInput("--fail-on worse needs --baseline")
    earlier = earlier_baseline(board, config, flags.baseline)
    if earlier:
        refuse_replacing_baseline(earlier, output)
        refuse_unfit_baseline(earlier, [({}, choose_tasks(tasks_of(config), flags))], output.gate)
    return earlier


def _request(file: Path, overrides: list[str], flags: EvalFlags, earlier: Results | None) -> RunRequest:
    settings = asdict(flags)
    if earlier:
        # It takes the place of the baseline's arm.
        settings["baseline"] = None
        settings["compared_with"] = {
            "name": earlier.name,
            "judge_digest": earlier.arms[0].summary["judge_digest"],
        }
    return evaluation_request(file, overrides=overrides, **settings)
