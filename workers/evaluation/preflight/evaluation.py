"""The settings of an `eval` role, and its preflight."""

from pydantic import BaseModel, ConfigDict, Field

from dispatch import BadInput, Config, NodePath, Preflight, Worker
from workers.evaluation.config.loading import load_config
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.design import StageAddress
from workers.evaluation.preflight.arms import Arm, find_arm, refuse_other_params
from workers.evaluation.preflight.roles import acting_settings
from workers.evaluation.preflight.setup import define_suite
from workers.evaluation.preflight.task_checks import check_tasks, refuse_overlap
from workers.evaluation.results.comparison import different_judges
from workers.evaluation.suite import Suite
from workers.evaluation.tasks.choosing import choose_tasks, likely_answered
from workers.evaluation.tasks.fields import question_fields

# A run holds two million cards, and a trial takes two.
_MOST_TRIALS = 990_000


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
    reuse: bool = False
    # Files and folders that the agent's and the judge's snapshots leave out.
    leave_out: list[NodePath] = []
    # The evaluation whose stored answers are judged again. No agent runs.
    rejudge: StageAddress | None = None
    # An evaluation that this one must be comparable with.
    compared_with: EarlierRun | None = None


class PreparedEvaluation(BaseModel):
    suite: Suite
    # By name: "adapter" and, if there is one, "baseline".
    arms: dict[str, Arm] = {}


def prepare_evaluation(worker: Worker[EvalSettings], check: Preflight) -> PreparedEvaluation:
    settings = worker.config
    config = load_config(settings.config, settings.overrides)
    suite, tasks = define_suite(
        check, str(worker.role.name), config, worker.environment, acts=not settings.rejudge
    )
    suite.question_fields = question_fields(config, list(tasks.tasks.values()))
    for path in settings.leave_out:
        check.exclude(path, role=suite.acting_role)
        check.exclude(path, role=suite.judging_role)
    earlier = settings.compared_with
    if earlier and earlier.judge_digest not in (None, suite.judge_digest):
        raise different_judges(earlier.name, "this evaluation")
    if settings.rejudge:
        check_tasks(check, suite, config, likely_answered(tasks, settings), acts=False)
        return PreparedEvaluation(suite=suite)

    split = settings.split or tasks.default_split
    chosen = choose_tasks(tasks, settings)
    if settings.sample and settings.sample > len(chosen):
        check.warn(f"a sample of {settings.sample:,} is asked for, but there are only {len(chosen):,} tasks")
    refuse_overlap(config, tasks, split)
    check_tasks(check, suite, config, chosen)
    for warning in tasks.warnings:
        check.warn(warning)
    arms = _prepare_arms(worker, check, suite, config)
    trials = len(chosen) * (settings.repeats or config.eval.repeats) * len(arms)
    if trials > _MOST_TRIALS:
        check.problem(f"{trials:,} runs are more than the limit of {_MOST_TRIALS:,}")
    return PreparedEvaluation(suite=suite, arms=arms)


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
