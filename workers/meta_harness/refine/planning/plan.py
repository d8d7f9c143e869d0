"""A config's refinement with its defaults and paths resolved. It travels with the role to the nodes."""

import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, cast

from pydantic import BaseModel

from dispatch import BadInput, ShippedPath, digest
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.tasks.fields import question_fields, unread_fields
from workers.evaluation.tasks.identity import Identities
from workers.evaluation.tasks.task_sets import Task, TaskSet
from workers.meta_harness.refine.planning.settings import RefineSection, WrittenVariant
from workers.pipelines.prompt_adapters import OwnPrompt

ProposerKind = Literal["variants", "grid", "function", "model", "role"]

_DEFAULT_CANDIDATES = 4
_SEARCH_SPLITS: tuple[str, ...] = ("train", "val")


class Variant(BaseModel):
    adapter: ShippedPath | None = None
    prompt: str | None = None
    params: dict[str, Any] = {}
    note: str = ""


class RefinementPlan(BaseModel):
    adapter: ShippedPath | None
    # Without an adapter, the search starts from this.
    own_prompt: OwnPrompt | None = None
    task_info: ShippedPath | None
    proposer: ProposerKind
    # The listed variants, or the points of the grid. With these, no proposer's card runs.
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
    # If those are not known: the fields that are known to be no part of a task.
    unread_fields: list[str] = []
    # The search stops when every task has this score. None if the judge's highest is not known.
    perfect_score: float | None = 1


@dataclass(frozen=True)
class RefinementTasks:
    # In the one shuffled order in which every candidate runs them.
    search: list[Task]
    held_out: list[Task]
    identities: Identities

    @classmethod
    def of(cls, plan: RefinementPlan, tasks: TaskSet) -> Self:
        by_id = {str(task["id"]): task for name in plan.search_splits for task in tasks.split(name)}
        search = list(by_id.values())
        random.Random(plan.seed).shuffle(search)
        splits = [tasks.split(name) for name, ids in tasks.splits.items() if ids]
        identities = Identities(splits, plan.question_fields, plan.unread_fields)
        return cls(search, tasks.split(plan.confirm_split), identities)

    @property
    def held_out_hashes(self) -> set[str]:
        """What the store knows them by: the question, and the whole row, which needs no config to be recognised."""
        return {*map(self.identities.of, self.held_out), *map(_row_hash, self.held_out)}

    def clusters(self, cluster_by: str | None) -> list[str]:
        """For each held-out task, the unit that it counts towards. Copies of a task go with the first."""
        by_identity: dict[str, str] = {}
        return [
            by_identity.setdefault(self.identities.of(task), repr(task[cluster_by or "id"]))
            for task in self.held_out
        ]


def most_trials(plan: RefinementPlan, tasks: RefinementTasks) -> tuple[int, int]:
    """Of the search, if racing drops nobody, and of the confirmation."""
    proposals = plan.max_rounds * plan.candidates
    if plan.variants:
        proposals = min(proposals, len(plan.variants))
    search = (1 + proposals) * len(tasks.search) * plan.search_repeats
    confirmation = 2 * len(tasks.held_out) * plan.confirm_repeats
    return search, confirmation


def _row_hash(task: Task) -> str:
    """The same for a task under another id. A task that has nothing but its id is known by that."""
    content = {key: value for key, value in task.items() if key not in ("id", "task_id")}
    return digest(content or task)[:16]


def make_plan(config: EvalConfig, section: RefineSection, tasks: TaskSet, role: str) -> RefinementPlan:
    """`role` is the refining role's name. `check_plan` finds what is wrong with the result."""
    variants = [_variant(config, each) for each in section.proposer.listed_variants]
    max_rounds = section.max_rounds
    candidates = section.candidates or _DEFAULT_CANDIDATES
    if variants:
        candidates = min(section.candidates or len(variants), len(variants))
        max_rounds = min(max_rounds, math.ceil(len(variants) / candidates))
    search_splits = _search_splits(section, tasks)
    searched = [tasks.tasks[task_id] for name in search_splits for task_id in tasks.splits.get(name, ())]
    [proposer] = section.proposer.model_fields_set
    setup = [config.agent.model_dump(), config.judge, config.model, str(config.tasks_path)]
    return RefinementPlan(
        adapter=_starting_adapter(config, section),
        task_info=config.path(config.task_info) if config.task_info else None,
        proposer=cast(ProposerKind, proposer),
        variants=variants,
        proposer_role=section.proposer.role or f"{role}.propose",
        instruction=section.instruction,
        max_rounds=max_rounds,
        candidates=candidates,
        search_splits=search_splits,
        search_repeats=config.eval.repeats,
        confirm_split=section.confirm_split,
        confirm_repeats=section.confirm_repeats,
        min_gain=section.min_gain,
        cluster_by=section.cluster_by,
        cost_per_trial_usd=section.cost_per_trial_usd,
        reuse=section.reuse,
        seed=section.seed,
        setup=digest(setup),
        question_fields=question_fields(config, list(tasks.tasks.values())),
        unread_fields=unread_fields(config, searched),
        perfect_score=config.score_range[1] if config.score_range else None,
    )


def hidden_paths(config: EvalConfig, section: RefineSection) -> list[Path]:
    """What the proposer must not see, because it may hold held-out tasks, their answers or their traces."""
    return [*config.data_files, *map(config.path, section.hide), *config.record_folders]


def _variant(config: EvalConfig, written: WrittenVariant) -> Variant:
    adapter = config.path(written.adapter) if written.adapter else None
    return Variant(adapter=adapter, prompt=written.prompt, params=written.params, note=written.note)


def _search_splits(section: RefineSection, tasks: TaskSet) -> list[str]:
    if section.search_splits:
        return list(section.search_splits)
    available = [name for name in _SEARCH_SPLITS if name in tasks.splits and name != section.confirm_split]
    # With neither, the check then asks for the train split.
    return available or ["train"]


def _starting_adapter(config: EvalConfig, section: RefineSection) -> Path | None:
    if section.adapter:
        return None if section.adapter == "none" else config.path(section.adapter)
    key = "start_from" if config.start_from else "template"
    written = config.start_from or config.template
    if written is None:
        return None
    # It may be a name that only hermit knows, such as a built-in template's.
    if not config.path(written).exists():
        message = f'"{written}" is no file or folder to start from. Name one, or none, as refine.adapter.'
        raise BadInput(config.problem(message, key))
    return config.path(written)
