"""The folder in which a proposer can search every earlier candidate. It is built from search trials alone."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dispatch import Context
from workers.evaluation.tasks.task_sets import task_key
from workers.evaluation.trials import Trial, read_trials
from workers.meta_harness.refine.candidates import folders
from workers.meta_harness.refine.candidates.scorer import CandidateScorer
from workers.meta_harness.refine.proposers.request import HistoryTrial
from workers.meta_harness.refine.state import Candidate

# These limits are well inside what the store takes as one folder.
_TRACE_FILES = 20_000
_TRACE_BYTES = 200 * 1024 * 1024

_README = """\
# The search so far

Everything here is plain text, made for grep. The finalist will be judged on other tasks than these.

- `candidates.jsonl`: one line per candidate, losers included. `score` is its mean on the `tasks` that it ran, and
  `lead` its gain over its parent on those tasks. `problem` says why a proposal was rejected.
- `candidates/ID/adapter/`: its files. `change.diff` beside it: what it changed of its parent.
- `candidates/ID/trials.jsonl`: one line per trial, with the `task`, the agent's `output`, the judge's `score` and
  `feedback`, any `error`, the cost, and the folder of its `trace`.
- `candidates/ID/traces/TASK/REPEAT/`: the agent's raw `messages.json` and `log`, if it kept them. In a very large
  search, only the parent's and the newest candidates' are here.
- `task-info/`: what the owner wrote about the tasks, if anything.
"""


def write_history(
    card: Context,
    scorer: CandidateScorer,
    candidates: Sequence[Candidate],
    parent: Candidate,
    task_info: Path | None,
) -> Path:
    root = folders.new_folder(card)
    (root / "README.md").write_text(_README)
    listed = [each.model_dump(exclude={"adapter", "missing"}) for each in candidates]
    _write_lines(root / "candidates.jsonl", listed)
    if task_info:
        _copy(task_info, root / "task-info" if task_info.is_dir() else root / "task-info" / task_info.name)
    for candidate in candidates:
        folder = root / "candidates" / candidate.id
        # A proposal that could not even be applied has no files, and so no hash.
        if not candidate.hash:
            continue
        _copy(folders.with_params(card, candidate), folder / "adapter")
        if candidate.parent:
            change = folders.diff(folder.parent / candidate.parent / "adapter", folder / "adapter")
            (folder / "change.diff").write_text(change, "utf-8")
    # There may not be room for all traces, so the parent's come first, and then the newest.
    traces = _TraceWriter(card, root)
    for candidate in [parent, *(each for each in reversed(candidates) if each.id != parent.id)]:
        _write_lines(root / "candidates" / candidate.id / "trials.jsonl", _rows(scorer, candidate, traces))
    return root


class _TraceWriter:
    def __init__(self, card: Context, root: Path) -> None:
        self._card = card
        self._root = root
        self._files = 0
        self._bytes = 0

    def write(self, trial: Trial, place: str) -> str | None:
        """Returns `place`, or None if the trial has no trace or there is no room for it."""
        messages = trial.run["messages"]
        is_full = self._files > _TRACE_FILES or self._bytes > _TRACE_BYTES
        if is_full or not (messages or trial.log):
            return None
        folder = self._root / place
        folder.mkdir(parents=True)
        if messages:
            text = json.dumps(messages, indent=1, ensure_ascii=False)
            (folder / "messages.json").write_text(text, "utf-8", "replace")
        if trial.log:
            _copy(self._card.fetch(trial.log), folder / "log")
        sizes = [file.stat().st_size for file in folders.files_in(folder).values()]
        self._files += len(sizes)
        self._bytes += sum(sizes)
        return place


def _rows(scorer: CandidateScorer, candidate: Candidate, traces: _TraceWriter) -> Iterator[HistoryTrial]:
    tasks = {task_key(task["id"]): task for task in scorer.tasks}
    prefix = scorer.key_prefix(candidate)
    crash_score = scorer.crash_score
    for trial in read_trials(scorer.card.children(prefix=prefix), scorer.score_range):
        task, repeat = trial.key.removeprefix(prefix).split("/")
        yield {
            "task": tasks[task],
            "repeat": int(repeat),
            "status": trial.status,
            "score": crash_score if trial.status == "error" else trial.score,
            "feedback": trial.feedback,
            "judge_extra": trial.judge_extra,
            "output": trial.run["output"],
            "error": trial.error,
            "traceback": trial.traceback,
            "cost_usd": trial.cost_usd,
            "trace": traces.write(trial, f"candidates/{candidate.id}/traces/{task}/{repeat}"),
        }


def _write_lines(file: Path, rows: Iterable[object]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding="utf-8", errors="replace") as lines:
        lines.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copyfile(source, target)
