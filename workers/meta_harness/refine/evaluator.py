"""The ready `evaluate` callback of the study API: each candidate is one evaluation on the fleet."""

import json
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

from dispatch import BadInput, Board, Refused, Run, digest, parse
from workers.meta_harness.study.records import TrialRecord
from workers.meta_harness.study.results import HarnessCandidate
from workers.pipelines.config import EvalConfig, load_config
from workers.pipelines.launch import evaluation_documents, problems_of
from workers.pipelines.results import Evaluation
from workers.pipelines.stage_tasks import PROMPT_FIELDS
from workers.pipelines.suite import trial_key

Location = str | PathLike[str]
_MAP_SUFFIXES = (".yaml", ".yml", ".json", ".jsonc")


class _Harness(BaseModel):
    """A candidate's value, spelt out."""

    model_config = ConfigDict(extra="forbid")

    adapter: Path | None = None
    prompt: str | None = None
    config: list[str] = []
    map: dict[str, Any] | Path | None = None

    @field_validator("config", mode="before")
    @classmethod
    def _as_overrides(cls, changes: Any) -> Any:
        if isinstance(changes, Mapping):
            return [
                f"{key}={json.dumps(value, ensure_ascii=False, default=str)}"
                for key, value in changes.items()
            ]
        return [changes] if isinstance(changes, str) else changes


class FleetEvaluator:
    """Runs a candidate on an eval config's tasks, and returns a TrialRecord for each task and repeat.

    A candidate's value is an adapter's path, None for no adapter, a config change such as
    `{"agent.params.temperature": 0}`, a runtime map, or `{"adapter" or "prompt", "config", "map"}` to combine them.
    Trials that have finished with the same code, config, task and repeat are not run again.

    `adapter`, `overrides` and `maps` hold for every candidate that does not say otherwise. `split` defaults to
    "val", then "train", so that a search leaves the test tasks unused. `budget_usd` is for each candidate.
    Scores are scaled from `score_range` to rewards between 0 and 1.
    """

    def __init__(
        self,
        config: Location,
        *,
        split: str | None = None,
        repeats: int | None = None,
        limit: int | None = None,
        adapter: Location | None = None,
        overrides: Sequence[str] = (),
        maps: Sequence[Location | Mapping[str, Any]] = (),
        mode: Literal["mock", "live"] | None = None,
        budget_usd: float | None = None,
        score_range: tuple[float, float] = (0, 1),
        reuse: bool = True,
        board: Board | None = None,
    ) -> None:
        if not score_range[0] < score_range[1]:
            raise ValueError(f"score_range should be (lowest, highest), not {score_range}")
        loaded = load_config(Path(config), overrides)
        split = split or next((name for name in ("val", "train") if name in loaded.split_files), None)
        self._config, self._overrides, self._maps = loaded.file, list(overrides), list(maps)
        self._settings = {"split": split, "repeats": repeats, "limit": limit, "reuse": reuse}
        self._adapter, self._mode, self._budget_usd = adapter, mode, budget_usd
        self._score_range, self._board = score_range, board
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        # Each candidate's latest run, by its id, for `dispatch compare` and the board.
        self.run_ids: dict[str, str] = {}

    def __call__(self, candidate: HarnessCandidate[Any]) -> list[TrialRecord]:
        harness = self._harness(candidate)
        mark = digest([str(self._config), self._overrides, self._settings, harness.model_dump(mode="json")])[
            :16
        ]
        with ExitStack() as held:
            board = self._board or held.enter_context(Board.open())
            held.enter_context(self._turns[mark])
            # A script that was stopped has left its runs going. What they finish is reused, not raced.
            for earlier in board.runs(status="running", search=mark):
                board.run(earlier.run_id).wait()
            run = self._submit(board, harness, f"Evaluate {candidate.candidate_id} ({mark})")
            self.run_ids[candidate.candidate_id] = run.id
            card = run.wait().cards[0]
            evaluation = Evaluation(run)
            if not evaluation.has_results:
                why = card.error.message if card.error else f"{card.why}: {card.next_command}"
                raise Refused(f"{run.id} is {card.state}: {why}")
            return list(self._records(evaluation))

    def _harness(self, candidate: HarnessCandidate[Any]) -> _Harness:
        harness = parse(_Harness, _spelt_out(candidate.value), f'the candidate "{candidate.candidate_id}"')
        if harness.adapter and harness.prompt is not None:
            raise BadInput(f'the candidate "{candidate.candidate_id}" has both an adapter and a prompt')
        if self._adapter and not {"adapter", "prompt"} & harness.model_fields_set:
            harness.adapter = Path(self._adapter)
        return harness

    def _submit(self, board: Board, harness: _Harness, goal: str) -> Run:
        overrides = [*self._overrides, *harness.config]
        config = load_config(self._config, overrides)
        # Candidates run side by side, and `agent.concurrency` is meant for all of them together.
        acting = {"limits": {"name": f"study-{digest(str(self._config))[:16]}"}}
        keeps_own_limits = config.agent.role and "concurrency" not in config.agent.model_fields_set
        with tempfile.TemporaryDirectory() as scratch, problems_of(self._config):
            adapter = harness.adapter
            if harness.prompt is not None:
                adapter = Path(scratch, "prompt.md")
                adapter.write_text(harness.prompt, "utf-8")
            workflow, own = evaluation_documents(
                self._config,
                adapter=adapter and str(adapter),
                overrides=overrides,
                leave_out=_study_script(config),
                **self._settings,
            )
            maps = [
                {"roles": {} if keeps_own_limits else {"eval.act": acting}},
                *self._maps,
                *filter(None, [harness.map]),
                own,
            ]
            return board.submit(workflow, maps, goal=goal, mode=self._mode, budget_usd=self._budget_usd)

    def _records(self, evaluation: Evaluation) -> Iterator[TrialRecord]:
        tasks = evaluation.tasks()
        for row in evaluation.rows():
            task, status = tasks[str(row["id"])], row["status"]
            fields: dict[str, Any] = {
                "trial_id": trial_key(row["id"], row["repeat"]),
                "input": {
                    "instruction": next(
                        (task[key] for key in PROMPT_FIELDS if isinstance(task.get(key), str)), ""
                    ),
                    "task_revision": digest(task)[:16],
                },
                "output": {
                    "agent_result": row["output"],
                    "final_reason": row["error"],
                    "card": evaluation.acting_card(row),
                },
            }
            if status == "ok":
                validity = dict.fromkeys(["output_parseable", "schema_valid", "verifier_completed"], True)
                fields["reward"] = reward = self._reward(row)
                fields["evaluation"] = {"reward": reward, "validity": validity, "breakdown": row["judge"]}
            else:
                fields["error"] = row["error"] or status
            if status == "judge_error":
                fields |= {"execution_status": "completed", "evaluation_status": "failed"}
            elif status == "unscored":
                fields["execution_status"] = "invalid"
            yield TrialRecord.finished(
                str(row["id"]),
                attempt=row["repeat"],
                run_id=evaluation.run.id,
                seconds=row["wall_s"] or 0.0,
                cost_usd=row["cost_usd"],
                **fields,
            )

    def _reward(self, row: dict[str, Any]) -> float:
        (lowest, highest), score = self._score_range, float(row["judge"]["score"])
        if not lowest <= score <= highest:
            raise BadInput(
                f'the task "{row["id"]}" scored {score:g}, but a reward lies between 0 and 1. Give FleetEvaluator'
                " the judge's score_range=(lowest, highest); the trials are kept."
            )
        return (score - lowest) / (highest - lowest)


def _spelt_out(value: Any) -> Any:
    match value:
        case None | "none":
            return {"adapter": None}
        case str() if "=" in value and not Path(value[:255]).exists():
            return {"config": value}
        case str() | PathLike():
            return {"map" if Path(value).suffix in _MAP_SUFFIXES else "adapter": value}
        case {"roles": _}:
            return {"map": value}
        case Mapping() if value.keys() & _Harness.model_fields.keys():
            return dict(value)
        case Mapping() | list() | tuple():
            return {"config": value}
    raise TypeError(
        f"a candidate's value should be an adapter, a config change or a runtime map, not {value!r:.80}"
    )


def _study_script(config: EvalConfig) -> list[str]:
    """It often lies beside the agent's code, but adding a candidate to it does not change what a trial does."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    code = (config.agent.name, config.agent.params.get("tools"), *map(config.judge.get, ("path", "name")))
    named = [Path(each.partition(":")[0]).stem for each in code if isinstance(each, str)]
    return [str(Path(script).absolute())] if script and Path(script).stem not in named else []
