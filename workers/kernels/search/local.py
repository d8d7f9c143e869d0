"""A search in the caller's own process, for notebooks and for the tests of an extension."""

import secrets
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from dispatch import parse
from workers.kernels.cache import MemoryRecords
from workers.kernels.records import CandidateBundle
from workers.kernels.results.archive import Archive
from workers.kernels.results.archive_file import prepare_file, write_file
from workers.kernels.results.search_output import leaderboard
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.scorer import Scorer, policy_for
from workers.kernels.search.baselines import score_baselines
from workers.kernels.search.conversation import Conversation
from workers.kernels.search.safety import require_sandbox
from workers.kernels.search.settings import Campaign, label_of
from workers.kernels.tasks import Task
from workers.llm import LanguageModel, ModelConfig, make_model, resolve_model


def run_task(
    task: Task,
    model: LanguageModel | ModelConfig | Mapping[str, Any] | str,
    executor: KernelExecutor | None = None,
    *,
    baselines: Iterable[CandidateBundle] = (),
    campaign: Mapping[str, Any] | None = None,
    archive: str | PathLike[str] | None = None,
    allow_unsandboxed: bool = False,
) -> dict[str, Any]:
    """Score the baselines, then run one conversation. Returns their part of what `task-run --json` prints.

    `model` is an object with `complete`, or what `[llm]` would hold. `campaign` has the keys of `[campaign]`, and
    `archive` names a SQLite file, which is written even if the search is cut short. Raises KernelFailure if a
    baseline is rejected, and Refused if a live model's code would run without a sandbox.
    """
    executor = executor or KernelExecutor()
    budget = parse(Campaign, dict(campaign or {}), "campaign")
    resolved = resolve_model(model) if isinstance(model, str | Mapping) else model
    if not allow_unsandboxed:
        require_sandbox([resolved], executor)
    if archive:
        prepare_file(Path(archive))
    scorer = Scorer(executor, policy_for(task, budget.seed), task)
    in_memory = Archive(MemoryRecords())
    try:
        for entry in score_baselines(scorer, baselines):
            in_memory.add(entry)
        client, label = _client_and_label(resolved)
        output = Conversation("conversation-1", scorer, in_memory, budget).run(client, label, [])
    finally:
        if archive:
            write_file(in_memory, Path(archive), f"local_{secrets.token_hex(4)}")
    return {**leaderboard(in_memory.entries()), "conversations": [output]}


def _client_and_label(model: LanguageModel | ModelConfig) -> tuple[LanguageModel, str]:
    if isinstance(model, ModelConfig):
        return make_model(model), label_of(model)
    return model, type(model).__name__
