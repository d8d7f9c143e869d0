"""A trial is one task and repeat: an acting card, and a judging card for each judge. This reads how it went."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal

from dispatch import UNFINISHED, Result
from workers.base.answers import bare_answer, verdict_in
from workers.evaluation.tasks.task_sets import task_key
from workers.llm.errors import ACCESS_REFUSED
from workers.pipelines.outputs import LOG_ARTIFACT, RESULT_CODES, as_run_record

Status = Literal["ok", "error", "judge_error", "unscored", "synthesized", "planned", "pending"]

# By the names of judges.
ScoreRanges = Mapping[str, Sequence[float] | None]

_ERROR_CHARS = 500


@dataclass
class Trial:
    # TASK/REPEAT below the parent, after any prefix.
    key: str
    status: Status
    # The acting card's output: the fields of a RunOutput.
    run: Mapping[str, Any]
    # The reference of the agent's log, for `Context.fetch`.
    log: str | None
    # For the agent's error, the lowest declared score or 0. None if the trial says nothing about the agent.
    score: float | None = None
    feedback: str = ""
    judge_extra: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    traceback: str | None = None
    # What the agent's run cost, even if its result was reused. None is unknown.
    cost_usd: float | None = None
    # As much of that as is known.
    known_cost_usd: float = 0.0
    judge_cost_usd: float = 0.0
    # Whether the outcome is the judging card's, and not the acting card's.
    was_judged: bool = False
    was_reused: bool = False
    # The same trial as each judge after the first sees it, by the judge's name.
    others: dict[str, "Trial"] = field(default_factory=dict)

    @property
    def first_failure(self) -> "Trial | None":
        """Itself if it has failed, or else as the first other judge that failed sees it."""
        return next((each for each in (self, *self.others.values()) if each.has_failed), None)

    @property
    def has_failed(self) -> bool:
        return self.status in ("error", "judge_error", "unscored")

    @property
    def failure_kind(self) -> tuple[str, str]:
        """Equal for failures that differ only in ids and numbers, such as a provider's request id."""
        words = re.split(r"([\w.-]+)", (self.error or "")[:_ERROR_CHARS])
        task = self.key.split("/")[-2]
        masked = ("#" if word == task or any(map(str.isdigit, word)) else word for word in words)
        return self.status, "".join(masked)


def trial_key(task_id: object, repeat: int) -> str:
    return f"{task_key(task_id)}/{repeat}"


def judge_part(name: str) -> str:
    """The last part of the key of a judging card, for a judge after the first."""
    return f"judge.{name}"


def read_trials(
    children: Iterable[Result],
    score_range: Sequence[float] | None,
    other_judges: ScoreRanges = MappingProxyType({}),
) -> Iterator[Trial]:
    """The trials among a parent's children, in the order spawned. Other children are passed over."""
    last_part = ["judge", *map(judge_part, other_judges)][-1]
    begun: dict[str, dict[str, Result]] = {}
    for child in children:
        key, _, part = child.key.rpartition("/")
        if part == "act":
            begun[key] = {}
        if key in begun:
            begun[key][part] = child
            if part == last_part:
                cards = begun.pop(key)
                yield read_judged(cards["act"], cards.get, score_range, other_judges)


def read_judged(
    act: Result,
    card_of: Callable[[str], Result | None],
    score_range: Sequence[float] | None,
    other_judges: ScoreRanges,
) -> Trial:
    """With all its judges. `card_of` gives the trial's card whose key has this last part."""
    trial = read_trial(act, card_of("judge"), score_range)
    for name, its_range in other_judges.items():
        trial.others[name] = read_trial(act, card_of(judge_part(name)), its_range)
    return trial


def read_trial(act: Result, judge: Result | None, score_range: Sequence[float] | None) -> Trial:
    trial = _unjudged_trial(act)
    if act.state != "completed":
        _note_unfinished(trial, act, "error")
        if trial.status == "error":
            trial.score = score_range[0] if score_range else 0.0
    elif act.source == "synthesized" or (judge and judge.source == "synthesized"):
        trial.status = "synthesized"
    elif judge is None:
        trial.status = "unscored"
        trial.error = "it has not been judged"
    else:
        trial.was_judged = True
        trial.judge_cost_usd = _judge_cost(judge)
        if judge.state == "completed":
            _note_verdict(trial, judge, score_range)
        else:
            _note_unfinished(trial, judge, "judge_error")
    return trial


def _unjudged_trial(act: Result) -> Trial:
    run = as_run_record(act.output, act.summary)
    # A reused card costs nothing, but a run record still says what the agent's run cost.
    is_run_record = isinstance(act.output, dict) and act.output.get("schema_version") == run["schema_version"]
    cost = run["cost_usd"] if is_run_record else act.cost_usd
    known_cost = act.cost_usd if cost is None else cost
    if act.state != "completed":
        run["output"] = None
    return Trial(
        key=act.key.removesuffix("/act"),
        status="pending",
        run=run,
        log=act.artifacts.get(LOG_ARTIFACT),
        cost_usd=cost,
        known_cost_usd=known_cost or 0.0,
        was_reused=act.source == "cache",
    )


def _judge_cost(judge: Result) -> float:
    reported = judge.output.get("cost_usd") if isinstance(judge.output, dict) else None
    if isinstance(reported, float):
        return reported
    return judge.cost_usd or 0.0


def _note_unfinished(trial: Trial, card: Result, own_failure: Literal["error", "judge_error"]) -> None:
    """`own_failure` is the trial's status if the card's code is to blame, and not the infrastructure."""
    if card.state == "planned":
        trial.status = "planned"
        return
    if card.state in UNFINISHED:
        return
    error = card.error or {"code": card.state.upper(), "message": card.state}
    trial.traceback = card.output.get("traceback") if isinstance(card.output, dict) else None
    if error["code"] in RESULT_CODES:
        _note_failure(trial, own_failure, error["message"])
    else:
        trial.status = "unscored"
        trial.error = f"{error['code']}: {error['message']}"


def _note_failure(trial: Trial, status: Literal["error", "judge_error"], message: str) -> None:
    culprit = "pipeline" if status == "error" else "judge"
    trial.status = status
    trial.error = message
    trial.feedback = f"the {culprit} failed: {message}"


def _note_verdict(trial: Trial, judge: Result, score_range: Sequence[float] | None) -> None:
    """The judge may be any role: a `score`, a `passed` or a bare number counts."""
    lowest, highest = score_range or (-math.inf, math.inf)
    verdict = verdict_in(judge.output, judged=trial.run["output"], max_score=highest if score_range else 1)
    written: Any = verdict.get("score", verdict.get("passed", bare_answer(judge.output)))
    if isinstance(written, bool) and score_range:
        written = highest if written else lowest
    try:
        score = float(written)
    except (TypeError, ValueError, OverflowError):
        score = math.nan
    if not math.isfinite(score):
        _note_failure(trial, "judge_error", f"the verdict has no numeric score: {judge.output!r:.200}")
    elif not lowest <= score <= highest:
        message = f"the score {score:g} is outside judge.score_range, {lowest:g} to {highest:g}"
        _note_failure(trial, "judge_error", message)
    else:
        trial.status = "ok"
        trial.score = score
        trial.feedback = str(verdict.get("feedback") or "")
        extra = verdict.get("extra")
        trial.judge_extra = extra if isinstance(extra, dict) else {}


def first_refusal(children: Iterable[Result]) -> str | None:
    """The message of the first card that was refused access, with its path."""
    for child in children:
        if child.error and child.error["code"] == ACCESS_REFUSED:
            return f"{child.path}: {child.error['message']}"
    return None
