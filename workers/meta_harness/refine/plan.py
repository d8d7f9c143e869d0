"""A config's refinement, checked and with its defaults and paths resolved. It travels in the role's config."""

import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from dispatch import BadInput, Problem, ShippedPath, digest
from dispatch.files import missing_file
from workers.evaluation.arms import refuse_non_adapter, refuse_other_params
from workers.evaluation.config import EvalConfig
from workers.evaluation.tasks.checks import question_fields, unread_fields
from workers.evaluation.tasks.identity import Identities, changed_fields
from workers.evaluation.tasks.reading import Task, TaskSet
from workers.meta_harness.refine.settings import RefineSection, located
from workers.pipelines.adapters import check_adapter

_DEFAULT_CANDIDATES = 4
# A run holds two million cards.
_MOST_TRIALS = 900_000


class Variant(BaseModel):
    adapter: ShippedPath | None = None
    prompt: str | None = None
    params: dict[str, Any] = {}
    note: str = ""


class Plan(BaseModel):
    adapter: ShippedPath | None
    task_info: ShippedPath | None
    proposer: Literal["variants", "grid", "function", "model", "role"]
    # Listed ones need no role.
    variants: list[Variant]
    proposer_role: str
    instruction: str
    max_rounds: int
    candidates: int
    search_splits: list[str]
    search_repeats: int
    confirm_split: str
    confirm_repeats: int
    min_gain: float
    cluster_by: str | None
    cost_per_trial_usd: float | None
    reuse: bool
    seed: int
    # Identifies the agent, the judge and the tasks' file, whose trials cost about the same in every run.
    setup: str
    # The fields that make two rows the same task, if they are known.
    question_fields: list[str] | None = None
    # Where they are not: the fields that are known to be no part of a task.
    unread_fields: list[str] = []
    # The search stops when every task has this score. None if the judge's highest is not known.
    perfect_score: float | None = 1

    def most_trials(self, tasks: "Tasks") -> tuple[int, int]:
        """Of the search, if racing drops nobody, and of the confirmation."""
        proposals = self.max_rounds * self.candidates
        entrants = 1 + min(proposals, len(self.variants) or proposals)
        return entrants * len(tasks.search) * self.search_repeats, 2 * len(
            tasks.held_out
        ) * self.confirm_repeats


@dataclass(frozen=True)
class Tasks:
    # In the one shuffled order in which every candidate runs them.
    search: list[Task]
    held_out: list[Task]
    identities: Identities

    @classmethod
    def of(cls, plan: Plan, tasks: TaskSet) -> "Tasks":
        search = list(
            {str(row["id"]): row for name in plan.search_splits for row in tasks.split(name)}.values()
        )
        random.Random(plan.seed).shuffle(search)
        splits = [tasks.split(name) for name, ids in tasks.splits.items() if ids]
        identities = Identities(splits, plan.question_fields, plan.unread_fields)
        return cls(search, tasks.split(plan.confirm_split), identities)

    @property
    def held_out_hashes(self) -> set[str]:
        """What the store knows them by: the question, and the whole row, which needs no config to be recognised."""
        return {hashed(task) for task in self.held_out for hashed in (self.identities.of, _row_hash)}


def _row_hash(task: Task) -> str:
    """The same for a task under another id. A task that has nothing but its id is known by that."""
    content = {key: value for key, value in task.items() if key not in ("id", "task_id")}
    return digest(content or task)[:16]


def make_plan(config: EvalConfig, section: RefineSection, tasks: TaskSet, role: str) -> Plan:
    """`role` is the refining role's name. Raises BadInput with every problem."""
    listed = section.proposer.listed
    candidates = section.candidates or len(listed) or _DEFAULT_CANDIDATES
    unclaimed_splits = [
        name for name in ("train", "val") if name in tasks.splits and name != section.confirm_split
    ]
    rounds_needed = math.ceil(len(listed) / candidates) or section.max_rounds
    search_splits = section.search_splits or unclaimed_splits or ["train"]
    searched = [tasks.tasks[each] for name in search_splits for each in tasks.splits.get(name, ())]
    resolved: dict[str, Any] = {
        "adapter": _starting_adapter(config, section),
        "task_info": config.path(config.task_info) if config.task_info else None,
        "proposer": next(iter(section.proposer.model_fields_set)),
        "variants": [
            dict(each) | {"adapter": config.path(each.adapter) if each.adapter else None} for each in listed
        ],
        "proposer_role": section.proposer.role or f"{role}.propose",
        "max_rounds": min(section.max_rounds, rounds_needed),
        "candidates": min(candidates, len(listed) or candidates),
        "search_splits": search_splits,
        "search_repeats": config.eval.repeats,
        "question_fields": question_fields(config, list(tasks.tasks.values())),
        "unread_fields": unread_fields(config, searched),
        "perfect_score": config.score_range[1] if config.score_range else None,
        "setup": digest(
            [config.agent.model_dump(), config.judge, config.model, str(config.path(config.data.tasks))]
        ),
    }
    plan = Plan.model_validate(dict(section) | resolved)
    problems = [
        *_split_problems(config, plan, tasks),
        *_file_problems(config, section, plan),
        *_idle_settings(config, plan),
    ]
    if problems:
        raise BadInput(*problems)
    return plan


def hidden_paths(config: EvalConfig, section: RefineSection) -> list[Path]:
    """What holds, or may hold, held-out tasks, their answers or their traces."""
    records = [config.path(".logs"), config.path(config.trainer.output_dir)]
    return [
        *config.data_files,
        *map(config.path, section.hide),
        *(folder for folder in records if not config.base.is_relative_to(folder)),
    ]


def _starting_adapter(config: EvalConfig, section: RefineSection) -> Path | None:
    if section.adapter:
        return None if section.adapter == "none" else config.path(section.adapter)
    key = "start_from" if config.start_from else "template"
    if (written := getattr(config, key)) is None:
        return None
    # It may be a name that only hermit knows, such as a built-in template's.
    if not config.path(written).exists():
        message = f'"{written}" is no file or folder to start from. Name one, or none, as refine.adapter.'
        raise BadInput(config.problem(message, key))
    return config.path(written)


def _idle_settings(config: EvalConfig, plan: Plan) -> list[Problem]:
    problems = []
    if plan.variants and plan.instruction:
        message = "is for a function, a model or a role. Listed variants would not follow it."
        problems.append(config.problem(message, "refine.instruction"))
    if len(plan.variants) > (room := plan.max_rounds * plan.candidates):
        message = (
            f"lists {len(plan.variants):,} variants, but only {room:,} fit into the rounds."
            " Raise refine.max_rounds or refine.candidates."
        )
        problems.append(config.problem(message, "refine.proposer"))
    return problems


def _split_problems(config: EvalConfig, plan: Plan, tasks: TaskSet) -> list[Problem]:
    purposes = dict.fromkeys(plan.search_splits, "search on") | {
        plan.confirm_split: "confirm the finalist on"
    }
    if missing := [name for name in purposes if not tasks.splits.get(name)]:
        return [
            config.problem(f"is required, and must list the tasks to {purposes[name]}", f"data.{name}")
            for name in missing
        ]
    chosen, problems = Tasks.of(plan, tasks), []
    searched = {chosen.identities.of(task): task for task in chosen.search}
    for name in dict.fromkeys([plan.confirm_split, "test"]):
        rows = (tasks.tasks[each] for each in tasks.splits.get(name, ()))
        if seen := [task for task in rows if chosen.identities.of(task) in searched]:
            message = (
                f"{len(seen):,} of its tasks are also search tasks, by id or by content, so they are not held out:"
                f" {', '.join(str(task['id']) for task in seen[:5])}"
            )
            twin = searched[chosen.identities.of(seen[0])]
            if differing := changed_fields(seen[0], twin):
                message += (
                    f'. The first repeats "{twin["id"]}" but for {", ".join(differing)}.'
                    " If that makes it another task, list the task's fields in data.question_fields."
                )
            problems.append(config.problem(message, f"data.{name}"))
    if (trials := sum(plan.most_trials(chosen))) > _MOST_TRIALS:
        problems.append(
            config.problem(f"could take {trials:,} trials. The limit is {_MOST_TRIALS:,}.", "refine")
        )
    if plan.cluster_by and (bare := [task for task in chosen.held_out if plan.cluster_by not in task]):
        message = f'the task "{bare[0]["id"]}" has no field "{plan.cluster_by}"'
        problems.append(config.problem(message, "refine.cluster_by"))
    return problems


def _file_problems(config: EvalConfig, section: RefineSection, plan: Plan) -> list[Problem]:
    adapters = {each.adapter: "refine.proposer" for each in plan.variants} | {plan.adapter: "refine.adapter"}
    changes = {each.adapter: each.params for each in plan.variants if each.adapter != plan.adapter}
    others = dict.fromkeys(map(config.path, section.hide), "refine.hide")
    problems = []
    for path, key in [*adapters.items(), (plan.task_info, "task_info"), *others.items()]:
        if path is None:
            continue
        if not path.exists():
            problems.append(config.problem(f"{path.name}: {missing_file(path)}", key))
        elif key == "refine.hide":
            continue
        elif held := [each for each in hidden_paths(config, section) if each.is_relative_to(path)]:
            message = (
                f"is shown to the proposer, so it cannot hold {held[0].name}. Give it a folder of its own."
            )
            problems.append(config.problem(message, key))
        elif key != "task_info":
            try:
                refuse_non_adapter(path, config)
                check_adapter(path)
                refuse_other_params(path, config.agent.params | changes.get(path, {}))
            except BadInput as error:
                problems += located(error, config, key)
    return problems
