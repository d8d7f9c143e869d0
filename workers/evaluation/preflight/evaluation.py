"""The settings of an `eval` role, and its preflight."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from dispatch import BadInput, Config, NodePath, Preflight, Worker
from workers.evaluation.config.loader import load_arms
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.design import StageAddress
from workers.evaluation.preflight.arms import Arm, find_arm, refuse_other_params
from workers.evaluation.preflight.matrix_checks import check_matrix
from workers.evaluation.preflight.roles import acting_settings
from workers.evaluation.preflight.setup import define_suite
from workers.evaluation.preflight.task_checks import check_tasks, refuse_overlap
from workers.evaluation.results.comparison import different_judges
from workers.evaluation.suite import Suite
from workers.evaluation.tasks.fields import question_fields
from workers.evaluation.tasks.groups import grouping_problem
from workers.evaluation.tasks.selection import choose_tasks, likely_answered
from workers.evaluation.tasks.task_sets import Task, TaskSet, tasks_of_arms

# A run holds two million cards. A trial takes one, and one for each judge.
_MOST_CARDS = 1_980_000


class EarlierRun(BaseModel):
    name: str
    judge_digest: str | None


class EvalSettings(Config):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    config: NodePath
    overrides: list[str] = []
    adapter: str = "none"
    # The adapter of stages whose params say `arm: baseline`.
    baseline: str | None = None
    split: str | None = None
    repeats: int | None = Field(None, ge=1)
    limit: int | None = Field(None, ge=1)
    sample: int | None = Field(None, ge=1)
    # Of the sample.
    seed: int | None = None
    # "additions" reuses trials only if the evaluation adds to an earlier one, and not if it repeats one.
    reuse: bool | Literal["additions"] = False
    # Reuse nothing this time, but leave the trials for later evaluations.
    fresh: bool = False
    race: bool = False
    # Files and folders that the agent's and the judge's snapshots leave out.
    leave_out: list[NodePath] = []
    # The evaluation whose stored answers are judged again. No agent runs.
    rejudge: StageAddress | None = None
    # The settings that its arms had, by name. Today's matrix may be another.
    rejudged_arms: dict[str, dict[str, Any]] = {}
    # An evaluation that this one must be comparable with.
    compared_with: EarlierRun | None = None


class PreparedEvaluation(BaseModel):
    # One of the two: the suite, or that of each arm of a matrix.
    suite: Suite | None = None
    matrix: dict[str, Suite] = {}
    # The adapters, by name: "adapter" and, if there is one, "baseline".
    arms: dict[str, Arm] = {}
    # By arm, its settings and its further judges. Cards are named after these, so a change would mislabel results.
    arms_or_judges: dict[str, tuple[dict[str, Any], list[str]]] = {}

    @property
    def suites(self) -> dict[str, Suite]:
        """By arm. Without a matrix, the one name is empty."""
        return {"": self.suite} if self.suite else self.matrix


def prepare_evaluation(worker: Worker[EvalSettings], check: Preflight) -> PreparedEvaluation:
    settings = worker.config
    configs = load_arms(settings.config, settings.overrides, settings.rejudged_arms)
    prepared = PreparedEvaluation()
    trials = 0
    for (name, config), tasks in zip(configs.items(), tasks_of_arms(configs.values()), strict=True):
        suite = _prepare_suite(worker, check, name, config, tasks)
        prepared.matrix[name] = suite
        prepared.arms_or_judges[name] = suite.settings, list(suite.other_judges)
        if not settings.rejudge:
            trials += _check_trials(check, settings, suite, config, tasks)
            prepared.arms = _prepare_arms(worker, check, suite, config)
    if not settings.rejudge:
        check_matrix(
            check, configs, prepared.matrix, is_raced=settings.race, has_baseline=bool(settings.baseline)
        )
    _check_size(
        check,
        trials * len(prepared.arms),
        max(len(suite.judging_roles) for suite in prepared.matrix.values()),
    )
    prepared.suite = prepared.matrix.pop("", None)
    return prepared


def _prepare_suite(
    worker: Worker[EvalSettings], check: Preflight, arm: str, config: EvalConfig, tasks: TaskSet
) -> Suite:
    settings = worker.config
    suite, _ = define_suite(
        check,
        str(worker.role.name),
        config,
        worker.environment,
        acts=not settings.rejudge,
        arm=arm,
        tasks=tasks,
    )
    suite.question_fields = question_fields(config, list(tasks.tasks.values()))
    for path, role in product(settings.leave_out, [suite.acting_role, *suite.judging_roles]):
        check.exclude(path, role=role)
    earlier = settings.compared_with
    if earlier and earlier.judge_digest not in (None, suite.judge_digest):
        raise different_judges(earlier.name, "this evaluation")
    if settings.rejudge:
        answered = likely_answered(tasks, settings)
        check_tasks(check, suite, config, answered, acts=False)
        _check_figures(config, answered, settings.repeats or config.eval.repeats)
    return suite


def _check_trials(
    check: Preflight, settings: EvalSettings, suite: Suite, config: EvalConfig, tasks: TaskSet
) -> int:
    """Returns how many there will be."""
    chosen = choose_tasks(tasks, settings)
    if settings.sample and settings.sample > len(chosen):
        check.warn(f"a sample of {settings.sample:,} is asked for, but there are only {len(chosen):,} tasks")
    refuse_overlap(config, tasks, settings.split or tasks.default_split)
    check_tasks(check, suite, config, chosen)
    if settings.repeats and "eval.repeats" in config.settings:
        raise BadInput(config.problem("has no effect, as --repeats comes first. Keep one.", "eval.repeats"))
    repeats = settings.repeats or config.eval.repeats
    _check_figures(config, chosen, repeats)
    for warning in tasks.warnings:
        check.warn(warning)
    return len(chosen) * repeats


def _check_figures(config: EvalConfig, tasks: Sequence[Task], repeats: int) -> None:
    k = max(config.eval.pass_at, default=1)
    if k > repeats:
        message = f"pass@{k} needs {k} repeats, not {repeats}. Give --repeats {k}, or 'eval.pass_at=[1]'"
        raise BadInput(config.problem(message, "eval.pass_at"))
    if config.eval.group_by and (problem := grouping_problem(tasks, config.eval.group_by)):
        raise BadInput(config.problem(problem, "eval.group_by"))


def _check_size(check: Preflight, trials: int, judges: int) -> None:
    most = _MOST_CARDS // (1 + judges)
    if trials > most:
        check.problem(f"{trials:,} trials are more than the limit of {most:,}")


def _prepare_arms(
    worker: Worker[EvalSettings], check: Preflight, suite: Suite, config: EvalConfig
) -> dict[str, Arm]:
    params = acting_settings(check, suite.acting_role, config).get("params")
    arms = {}
    for name, written in (("adapter", worker.config.adapter), ("baseline", worker.config.baseline)):
        if written is None:
            continue
        arm = _replayed_arm(worker, check, name, written) or find_arm(written, config, worker.path("."))
        if arm is None:
            raise BadInput(
                f'there is no adapter "{written}", either here or beside {config.file.name}.'
                ' Give a folder, a prompt file, "none", or a tag that `hermit train` made.'
            )
        if arm.path:
            refuse_other_params(arm.path, params if isinstance(params, dict) else {})
            check.ship(arm.path)
        arms[name] = arm
    for card in check.cards:
        wanted = card.params.get("arm", "adapter")
        if not isinstance(wanted, str) or wanted not in arms:
            check.problem(
                f'the stage "{card.path}" asks for the arm "{wanted}", which this role does not have'
            )
    return arms


def _replayed_arm(worker: Worker[EvalSettings], check: Preflight, name: str, written: str) -> Arm | None:
    """A replay's map lies in another folder than the map that named the arm, so it holds the arm that was found."""
    recorded = (check.recorded("arms") or {}).get(name, {})
    if recorded.get("label") != written or not recorded.get("path"):
        return None
    return Arm(label=written, path=worker.path(recorded["path"]), commit=recorded.get("commit"))
