"""What `dispatch eval` and `dispatch rejudge` check and submit."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dispatch import UNFINISHED, BadInput, Board, Problem, Refused, counted
from dispatch.commands import emit, open_board, warn
from workers.base.run_request import RunOptions, RunRequest
from workers.evaluation.agreement.label_files import read_labels
from workers.evaluation.commands.baselines import (
    earlier_baseline,
    find_baseline,
    refuse_replacing_baseline,
    refuse_unfit_baseline,
)
from workers.evaluation.commands.output import OutputOptions, follow_and_report
from workers.evaluation.commands.shared import submit
from workers.evaluation.config.loader import load_arms
from workers.evaluation.config.overrides import refuse_unused_overrides
from workers.evaluation.config.sections import EvalConfig, shown_path
from workers.evaluation.design import Design
from workers.evaluation.display_names import goal_of
from workers.evaluation.preflight.task_checks import refuse_changed_questions
from workers.evaluation.request import evaluation_request, rejudge_request
from workers.evaluation.results.gate import Gate
from workers.evaluation.results.source import Results
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.selection import choose_tasks
from workers.evaluation.tasks.task_sets import TaskSet, tasks_of, tasks_of_arms

_REFINING_KEYS = ("refine", "start_from")
# Keys of the config that have done their work once the answers are stored.
_ACTING_KEYS = (
    "agent",
    "pipeline",
    "matrix",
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
    race: bool | None
    fresh: bool | None


def evaluate(
    file: Path, overrides: list[str], flags: EvalFlags, options: RunOptions, output: OutputOptions
) -> None:
    configs = _load(file, overrides)
    board = open_board()
    output.check()
    flags = _for_gate(flags, output.gate, configs)
    earlier = _checked_baseline(board, configs, flags, output)
    run = submit(board, _request(configs, overrides, flags, earlier), options)
    follow_and_report(board, Evaluation(run), output, configs[0], earlier)


def rejudge(
    name: str,
    file: Path | None,
    overrides: list[str],
    labels_file: Path | None,
    options: RunOptions,
    output: OutputOptions,
) -> None:
    board = open_board()
    source = Evaluation.find(board, name)
    if source.card.state in UNFINISHED:
        raise Refused(f"{source.name} has not ended. Wait for it, or cancel it.")
    # One arm that is judged again by itself is no matrix.
    arms = {str(arm.arm): arm for arm in source.arms} if source.is_matrix else {"": source}
    designs = {arm: _design_as_run(each) for arm, each in arms.items()}
    first = next(iter(designs.values()))
    all_overrides = overrides if file else [*first.overrides, *overrides]
    configs = load_arms(file or first.config, all_overrides, {arm: designs[arm].settings for arm in arms})
    for arm, config in configs.items():
        _check_rejudge(arms[arm], config, overrides)
        _refuse_floor_above_scale(output.gate, config)
    for (arm, config), tasks in zip(configs.items(), tasks_of_arms(configs.values()), strict=True):
        refuse_changed_questions(config, arms[arm].tasks(), tasks)
    output.check()
    config = next(iter(configs.values()))
    labels = read_labels(labels_file, source, config) if labels_file else None
    request = rejudge_request(designs, config.file, all_overrides)
    run = submit(board, replace(request, goal=source.run.poll().goal), options)
    follow_and_report(board, Evaluation(run), output, config, labels=labels)


def _design_as_run(evaluation: Evaluation) -> Design:
    dropped_after = evaluation.summary.get("dropped_after") if evaluation.has_results else None
    return evaluation.design.model_copy(update={"dropped_after": dropped_after})


def _check_rejudge(source: Evaluation, config: EvalConfig, overrides: list[str]) -> None:
    if config.data.harbor or source.design.ran_in_containers:
        raise Refused(
            "Harbor tasks cannot be judged again: a verifier needs the container in which the agent worked,"
            " and that is gone. Evaluate again."
        )
    ignored_keys = [*_REFINING_KEYS, *_ACTING_KEYS]
    if not config.judge_takes_default_model:
        ignored_keys.append("model")
    refuse_unused_overrides(overrides, ignored_keys)


def collect(name: str, baseline: str | None, labels_file: Path | None, output: OutputOptions) -> None:
    board = open_board()
    output.check()
    evaluation = Evaluation.find(board, name)
    earlier = find_baseline(board, baseline) if baseline is not None else None
    refuse_replacing_baseline(earlier, output)
    labels = read_labels(labels_file, evaluation, _config_as_judged(evaluation)) if labels_file else None
    follow_and_report(board, evaluation, output, earlier=earlier, labels=labels)


def _config_as_judged(evaluation: Evaluation) -> EvalConfig:
    design = evaluation.arms[0].design
    config = load_arms(design.config, design.overrides, {"": design.settings})[""]
    if list(config.by_judge())[1:] != list(design.other_judges) or config.score_range != design.score_range:
        raise BadInput(
            f"the judges of {evaluation.name} have changed since. Give --labels to `dispatch rejudge`."
        )
    return config


def check(
    file: Path, overrides: list[str], flags: EvalFlags, options: RunOptions, output: OutputOptions
) -> None:
    from dispatch.testing import inline_board

    configs = _load(file, overrides)
    config = configs[0]
    problems = _task_info_problems(config)
    output.check()
    flags = _for_gate(flags, output.gate, configs)
    earlier = _checked_baseline(open_board(), configs, flags, output)
    try:
        tasks = tasks_of(config)
    except BadInput as error:
        raise BadInput(*error.problems, *problems) from None
    try:
        # A board of its own imports the callables here, even when the real nodes are elsewhere.
        with inline_board() as board:
            report = _request(configs, overrides, flags, earlier).check(board, **options)
    except BadInput as error:
        problems += error.problems
    if problems:
        raise BadInput(*problems)
    _print_check(file, tasks, len(configs), report.warnings)


def _print_check(file: Path, tasks: TaskSet, arms: int, warnings: list[str]) -> None:
    warn(warnings)
    outcome = "no problems"
    if warnings:
        outcome = f"it can run, with {counted(len(warnings), 'warning')}"
    sizes = {name: len(ids) for name, ids in tasks.splits.items()}
    counts = [f"tasks {len(tasks.kept):,}", *(f"{name} {size:,}" for name, size in sizes.items())]
    if arms > 1:
        counts.append(f"arms {arms}")
    checked = {"ok": True, "tasks": len(tasks.kept), "splits": sizes, "warnings": warnings}
    emit(checked, f"{shown_path(file)}: {outcome} ({', '.join(counts)}).")


def _load(file: Path, overrides: list[str]) -> list[EvalConfig]:
    """The config of each arm."""
    configs = list(load_arms(file, overrides).values())
    ignored_keys = list(_REFINING_KEYS)
    agents_have_their_models = all(each.agent.role or each.agent.params.get("model") for each in configs)
    if agents_have_their_models and not configs[0].judge_takes_default_model:
        ignored_keys.append("model")
    refuse_unused_overrides(overrides, ignored_keys)
    return configs


def _task_info_problems(config: EvalConfig) -> list[Problem]:
    if config.task_info and not (config.path(config.task_info) / "README.md").is_file():
        return [config.problem(f"{config.task_info} should be a folder with a README.md", "task_info")]
    return []


def _for_gate(flags: EvalFlags, gate: Gate | None, configs: list[EvalConfig]) -> EvalFlags:
    if gate is None:
        return flags
    for config in configs:
        _refuse_floor_above_scale(gate, config)
    if gate.fails_on_worse and flags.baseline is None:
        raise BadInput("--fail-on worse needs --baseline")
    if flags.race:
        raise BadInput("a gate needs every arm's score on all the tasks, and --race stops arms early")
    # Stored trials would pass it in an outage.
    return replace(flags, fresh=True)


def _refuse_floor_above_scale(gate: Gate | None, config: EvalConfig) -> None:
    if gate is None or gate.fail_under is None or config.score_range is None:
        return
    lowest, highest = config.score_range
    if gate.fail_under > highest:
        raise BadInput(
            f"--fail-under {gate.fail_under:g} could never pass: the judge scores from {lowest:g} to {highest:g}"
        )


def _checked_baseline(
    board: Board, configs: list[EvalConfig], flags: EvalFlags, output: OutputOptions
) -> Results | None:
    """The results that `--baseline` names. What would spoil the comparison or the gate is refused now."""
    earlier = earlier_baseline(board, configs[0], flags.baseline)
    if earlier:
        refuse_replacing_baseline(earlier, output)
        arms = [
            (config.settings, choose_tasks(tasks, flags))
            for config, tasks in zip(configs, tasks_of_arms(configs), strict=True)
        ]
        refuse_unfit_baseline(earlier, arms, output.gate)
    return earlier


def _request(
    configs: list[EvalConfig], overrides: list[str], flags: EvalFlags, earlier: Results | None
) -> RunRequest:
    settings = asdict(flags)
    if flags.baseline == (flags.adapter or "none"):
        # An agent is compared with itself to see its noise, which shared trials would hide.
        settings["fresh"] = True
    if earlier:
        # It takes the place of the baseline's arm.
        settings["baseline"] = None
        # Where a matrix varies the judge, each arm's is checked when it is compared.
        judge, *others = {arm.summary["judge_digest"] for arm in earlier.arms}
        settings["compared_with"] = {"name": earlier.name, "judge_digest": None if others else judge}
    request = evaluation_request(configs[0].file, overrides=overrides, **settings)
    defaults = {request.role: {"config": {"reuse": "additions"}}}
    return replace(request, goal=goal_of(configs, flags.adapter), defaults=defaults)
