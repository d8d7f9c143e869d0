"""What can be found wrong with a plan from its config, its tasks and its files."""

from collections.abc import Iterator
from pathlib import Path

from dispatch import BadInput, Problem
from dispatch.files import missing_file
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.preflight.arms import refuse_non_adapter, refuse_other_params
from workers.evaluation.tasks.identity import changed_fields
from workers.evaluation.tasks.task_sets import TaskSet
from workers.meta_harness.refine.planning.plan import (
    RefinementPlan,
    RefinementTasks,
    hidden_paths,
    most_trials,
)
from workers.meta_harness.refine.planning.settings import RefineSection, problems_at
from workers.pipelines.adapters import check_adapter

# A run holds two million cards, and a trial takes two.
_MOST_TRIALS = 900_000


def check_plan(config: EvalConfig, section: RefineSection, tasks: TaskSet, plan: RefinementPlan) -> None:
    """Raises BadInput with every problem."""
    problems = [
        *_task_problems(config, plan, tasks),
        *_file_problems(config, section, plan),
        *_proposer_problems(config, plan),
    ]
    if problems:
        raise BadInput(*problems)


def _task_problems(config: EvalConfig, plan: RefinementPlan, tasks: TaskSet) -> Iterator[Problem]:
    purposes = dict.fromkeys(plan.search_splits, "search on")
    purposes[plan.confirm_split] = "confirm the finalist on"
    missing = [name for name in purposes if not tasks.splits.get(name)]
    for name in missing:
        if config.data.split:
            message = f"leaves no {name} tasks to {purposes[name]}. Give that split a share, or a larger one."
            yield config.problem(" ".join([message, *tasks.warnings]), "data.split")
        else:
            message = (
                f"is required, and must list the tasks to {purposes[name]}."
                " Or draw the splits, as in data.split: {train: 0.3, test: 0.7}."
            )
            yield config.problem(message, f"data.{name}")
    if missing:
        return
    chosen = RefinementTasks.of(plan, tasks)
    # The test split must stay unseen even if the finalist is confirmed on another.
    for name in dict.fromkeys([plan.confirm_split, "test"]):
        if overlap := _overlap_with_search(chosen, tasks, name):
            yield config.problem(overlap, "data.split" if config.data.split else f"data.{name}")
    trials = sum(most_trials(plan, chosen))
    if trials > _MOST_TRIALS:
        yield config.problem(f"could take {trials:,} trials. The limit is {_MOST_TRIALS:,}.", "refine")
    unclustered = [task for task in chosen.held_out if plan.cluster_by and plan.cluster_by not in task]
    if unclustered:
        message = f'the task "{unclustered[0]["id"]}" has no field "{plan.cluster_by}"'
        yield config.problem(message, "refine.cluster_by")


def _overlap_with_search(chosen: RefinementTasks, tasks: TaskSet, split: str) -> str | None:
    searched = {chosen.identities.of(task): task for task in chosen.search}
    rows = (tasks.tasks[task_id] for task_id in tasks.splits.get(split, ()))
    seen = [task for task in rows if chosen.identities.of(task) in searched]
    if not seen:
        return None
    message = (
        f"{len(seen):,} of its tasks are also search tasks, by id or by content, so they are not held out:"
        f" {', '.join(str(task['id']) for task in seen[:5])}"
    )
    original = searched[chosen.identities.of(seen[0])]
    if differing := changed_fields(seen[0], original):
        message += (
            f'. The first repeats "{original["id"]}" but for {", ".join(differing)}.'
            " If that makes it another task, list the task's fields in data.question_fields."
        )
    return message


def _file_problems(config: EvalConfig, section: RefineSection, plan: RefinementPlan) -> Iterator[Problem]:
    hidden = hidden_paths(config, section)
    keys = {each.adapter: "refine.proposer" for each in plan.variants} | {plan.adapter: "refine.adapter"}
    params = {each.adapter: each.params for each in plan.variants if each.adapter != plan.adapter}
    for adapter, key in keys.items():
        if adapter is None:
            continue
        if message := _why_not_shown(adapter, hidden):
            yield config.problem(message, key)
            continue
        try:
            refuse_non_adapter(adapter, config)
            check_adapter(adapter)
            refuse_other_params(adapter, config.agent.params | params.get(adapter, {}))
        except BadInput as error:
            yield from problems_at(error, config, key)
    if plan.task_info and (message := _why_not_shown(plan.task_info, hidden)):
        yield config.problem(message, "task_info")
    for path in dict.fromkeys(map(config.path, section.hide)):
        if not path.exists():
            yield config.problem(f"{path.name}: {missing_file(path)}", "refine.hide")


def _why_not_shown(path: Path, hidden: list[Path]) -> str | None:
    """Why this file or folder cannot be shown to the proposer."""
    if not path.exists():
        return f"{path.name}: {missing_file(path)}"
    if held := [each for each in hidden if each.is_relative_to(path)]:
        return f"is shown to the proposer, so it cannot hold {held[0].name}. Give it a folder of its own."
    return None


def _proposer_problems(config: EvalConfig, plan: RefinementPlan) -> Iterator[Problem]:
    if plan.variants and plan.instruction:
        message = "is for a function, a model or a role. Listed variants would not follow it."
        yield config.problem(message, "refine.instruction")
    room = plan.max_rounds * plan.candidates
    if len(plan.variants) > room:
        message = (
            f"lists {len(plan.variants):,} variants, but only {room:,} fit into the rounds."
            " Raise refine.max_rounds or refine.candidates."
        )
        yield config.problem(message, "refine.proposer")
