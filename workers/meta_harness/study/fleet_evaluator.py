"""The ready `evaluate` callback of the study API: each candidate is one evaluation on the fleet."""

import json
import sys
import tempfile
import threading
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

from dispatch import BadInput, Board, Refused, Run, digest, parse
from workers.evaluation.config.loader import load_config
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.request import evaluation_request
from workers.evaluation.results.formats import ResultRow
from workers.evaluation.results.scoring import SCORED, are_too_many_missing
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.task_sets import Task
from workers.evaluation.trials import trial_key
from workers.llm.errors import ACCESS_REFUSED
from workers.meta_harness.single_setup import refuse_matrix, unused_judges
from workers.meta_harness.study.records import VALID, TrialRecord
from workers.meta_harness.study.results import HarnessCandidate
from workers.pipelines.stage_tasks import question_of

Location = str | PathLike[str]
_MAP_SUFFIXES = (".yaml", ".yml", ".json", ".jsonc")

_ARMS_AS_CANDIDATES = "Make each arm a candidate."


class _Harness(BaseModel):
    """A candidate's value in its longest form."""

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
    Scores are scaled from `score_range`, by default the config's or 0 to 1, to rewards between 0 and 1.

    Trials that the judge or the infrastructure failed on are not returned, but kept in `unscored`. With over a
    tenth of them, or with a key that is refused, it raises Refused.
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
        score_range: tuple[float, float] | None = None,
        reuse: bool = True,
        board: Board | None = None,
    ) -> None:
        if score_range and not score_range[0] < score_range[1]:
            raise ValueError(f"score_range should be (lowest, highest), not {score_range}")
        loaded = load_config(Path(config), overrides)
        refuse_matrix(loaded, "a study", _ARMS_AS_CANDIDATES)
        if warning := unused_judges(loaded, "a study"):
            warnings.warn(warning, stacklevel=2)
            overrides = [*overrides, *(f"judges.{name}=null" for name in list(loaded.judges)[1:])]
        splits = loaded.data.split.shares if loaded.data.split else loaded.split_files
        split = split or next((name for name in ("val", "train") if name in splits), None)
        self._config = loaded
        self._overrides = list(overrides)
        self._maps = list(maps)
        self._settings = {"split": split, "repeats": repeats, "limit": limit, "reuse": reuse}
        self._adapter = adapter
        self._mode = mode
        self._budget_usd = budget_usd
        self._score_range = score_range or loaded.score_range or (0, 1)
        self._board = board
        # The digests of the judge and of the tasks, as the first candidate to finish had them.
        self._first_digests: dict[str, str | None] = {}
        # Candidates with the same value take turns, so that the second reuses the trials of the first.
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        # Each candidate's latest run, by its id, for `dispatch compare` and the board.
        self.run_ids: dict[str, str] = {}
        # Each candidate's trials that have no score, by its id.
        self.unscored: dict[str, list[TrialRecord]] = {}

    def __call__(self, candidate: HarnessCandidate[Any]) -> list[TrialRecord]:
        harness = self._harness(candidate)
        setup = [str(self._config.file), self._overrides, self._settings, harness.model_dump(mode="json")]
        setup_id = digest(setup)[:16]
        with ExitStack() as held:
            board = self._board or held.enter_context(Board.open())
            held.enter_context(self._locks[setup_id])
            # A script that was stopped has left its runs going. We wait for those, and reuse their trials.
            for earlier in board.runs(status="running", search=setup_id):
                board.run(earlier.run_id).wait()
            run = self._submit(board, harness, f"Evaluate {candidate.candidate_id} ({setup_id})")
            self.run_ids[candidate.candidate_id] = run.id
            evaluation = _finished(run)
            self._require_same_judge_and_tasks(evaluation)
            tasks = evaluation.tasks()
            records = [self._record(evaluation, row, tasks[str(row["id"])]) for row in evaluation.rows()]
        self.unscored[candidate.candidate_id] = [record for record in records if record.is_unscored]
        return [record for record in records if not record.is_unscored]

    def _require_same_judge_and_tasks(self, evaluation: Evaluation) -> None:
        """A map, a default model or an edit in mid-study can change what no candidate's config shows."""
        summary = evaluation.summary
        digests = {"another judge": summary["judge_digest"], "other tasks": summary["tasks_digest"]}
        for difference, value in digests.items():
            if self._first_digests.setdefault(difference, value) != value:
                raise Refused(
                    f"{evaluation.name} had {difference} than the earlier candidates, so it cannot be compared"
                )

    def _harness(self, candidate: HarnessCandidate[Any]) -> _Harness:
        harness = parse(
            _Harness, _harness_fields(candidate.value), f'the candidate "{candidate.candidate_id}"'
        )
        if harness.adapter and harness.prompt is not None:
            raise BadInput(f'the candidate "{candidate.candidate_id}" has both an adapter and a prompt')
        if self._adapter and not {"adapter", "prompt"} & harness.model_fields_set:
            harness.adapter = Path(self._adapter)
        return harness

    def _submit(self, board: Board, harness: _Harness, goal: str) -> Run:
        overrides = [*self._overrides, *harness.config]
        config = load_config(self._config.file, overrides)
        refuse_matrix(config, "a study", _ARMS_AS_CANDIDATES)
        if config.data != self._config.data or config.judge != self._config.judge:
            raise BadInput(
                "a candidate cannot change the tasks or the judge: its rewards could not be compared"
            )
        keeps_own_limits = config.agent.role and "concurrency" not in config.agent.model_fields_set
        with tempfile.TemporaryDirectory() as scratch:
            adapter = harness.adapter
            if harness.prompt is not None:
                adapter = Path(scratch, "prompt.md")
                adapter.write_text(harness.prompt, "utf-8")
            request = evaluation_request(
                self._config.file,
                adapter=str(adapter) if adapter else None,
                overrides=overrides,
                leave_out=_study_script(config),
                **self._settings,
            )
            if not keeps_own_limits:
                # Candidates run side by side, and `agent.concurrency` is meant for all of them together.
                shared_limit = f"study-{digest(str(self._config.file))[:16]}"
                request.defaults["eval.act"] = {"limits": {"name": shared_limit}}
            maps = [*self._maps, harness.map] if harness.map else self._maps
            return request.submit(board, goal=goal, maps=maps, mode=self._mode, budget_usd=self._budget_usd)

    def _record(self, evaluation: Evaluation, row: ResultRow, task: Task) -> TrialRecord:
        status, score = row["status"], row["judge"]["score"]
        outcome: dict[str, Any] = {}
        if status == "ok" and score is not None:
            reward = self._reward(row["id"], score)
            outcome["reward"] = reward
            outcome["evaluation"] = {"reward": reward, "validity": VALID, "breakdown": row["judge"]}
        else:
            outcome["error"] = row["error"] or status
        if status == "judge_error":
            outcome |= {"execution_status": "completed", "evaluation_status": "failed"}
        elif status not in SCORED and not evaluation.summary["rehearsal"]:
            outcome["execution_status"] = "invalid"
        return TrialRecord.finished(
            str(row["id"]),
            trial_id=trial_key(row["id"], row["repeat"]),
            attempt=row["repeat"],
            run_id=evaluation.run.id,
            seconds=row["wall_s"] or 0.0,
            cost_usd=row["cost_usd"],
            input={"instruction": question_of(task), "task_revision": digest(task)[:16]},
            output={
                "agent_result": row["output"],
                "final_reason": row["error"],
                "card": evaluation.acting_card(row),
            },
            **outcome,
        )

    def _reward(self, task_id: object, score: float) -> float:
        lowest, highest = self._score_range
        if not lowest <= score <= highest:
            raise BadInput(
                f'the task "{task_id}" scored {score:g}, but a reward lies between 0 and 1. Give FleetEvaluator'
                " the judge's score_range=(lowest, highest); the trials are kept."
            )
        return (score - lowest) / (highest - lowest)


def _finished(run: Run) -> Evaluation:
    """Raises Refused unless enough of its trials have a score."""
    card = run.wait().cards[0]
    evaluation = Evaluation(run)
    code = card.error.code if card.error else None
    if evaluation.has_results and card.state != "planned" and code != ACCESS_REFUSED:
        summary = evaluation.summary
        if code == "FAILING_ALIKE" and summary["agent_errors"] == summary["errors"]:
            if summary["agent_errors"] == summary["runs"]:
                return evaluation
            # It crashed only on the first few, which are no fair sample of it.
            run.retry()
            return _finished(run)
        planned = summary["tasks"] * summary["repeats"]
        if summary["rehearsal"] or not are_too_many_missing(summary["missing"], planned):
            return evaluation
    why = card.error.message if card.error else card.why
    advice = f": {card.next_command}" if card.next_command else ""
    raise Refused(f"{run.id} is {card.state}: {why or 'nothing was run'}{advice}")


def _harness_fields(value: Any) -> Any:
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
    """The running script, to be left out of the snapshots unless the agent or the judge is in it.

    It often lies beside the agent's code, but adding a candidate to it does not change what a trial does.
    """
    script = getattr(sys.modules["__main__"], "__file__", None)
    agent, judge = config.agent, config.judge
    references = [agent.name, agent.params.get("tools"), judge.get("path"), judge.get("name")]
    modules = [Path(each.partition(":")[0]).stem for each in references if isinstance(each, str)]
    if not script or Path(script).stem in modules:
        return []
    return [str(Path(script).absolute())]
