"""The JSON of an evaluation's results. docs/reference/evaluation.md says what the fields mean to a user."""

import json
from typing import Any, Literal, NotRequired, TypedDict

from workers.evaluation.trials import Status


class RowVerdict(TypedDict):
    score: float | None
    feedback: str
    extra: dict[str, Any]


class NamedVerdict(RowVerdict):
    """One of several judges' verdicts. If the judge failed, `feedback` says how."""

    status: Status


class ResultRow(TypedDict):
    """A line of results.jsonl: one trial."""

    repeat: int
    id: str | int | float
    status: Status
    error: str | None
    output: Any
    stopped_by: str | None
    # Of the judge that gives the score.
    judge: RowVerdict
    # Of every judge, by name, if there are several.
    judges: NotRequired[dict[str, NamedVerdict]]
    cost_usd: float | None
    wall_s: float | None
    api_speed: dict[str, Any] | None
    tokens: int | None
    # The name of the agent's log or, once the logs have been downloaded, its path.
    log: str | None
    traceback: str | None
    # The path of the judging card if that failed, and otherwise of the acting card.
    card: str


class FailureGroup(TypedDict):
    """Trials that failed alike, with the error and the card of the first."""

    status: Status
    error: str | None
    card: str
    runs: int


class MeanFigures(TypedDict):
    mean_score: float | None
    standard_error: float | None
    # The 95% interval of the mean.
    interval: list[float] | None
    # How many of the planned trials have no score.
    missing: int
    # Why there is no mean score.
    no_verdict: str | None


class GroupFigures(MeanFigures):
    tasks: int
    pass_at: dict[str, float | None]


class ScoreFigures(MeanFigures):
    mean_score_without_failures: float | None
    solved_once: float | None
    # The lowest and the highest score, where they are known.
    score_range: list[float | None]


class Latency(TypedDict):
    median: float
    p95: float


class RowFigures(ScoreFigures):
    """All that can be worked out from the rows alone. Summaries from before `judges` lack those that it adds."""

    # By k.
    pass_at: dict[str, float | None]
    group_by: str | None
    # By the value of that field, as text.
    groups: dict[str, GroupFigures]
    # By name. The first gives the score.
    judges: dict[str, MeanFigures]
    # Each is None if no trial reported it.
    tokens: int | None
    latency_s: Latency | None


class CountFigures(TypedDict):
    # None if any trial's cost is unknown.
    cost_usd: float | None
    known_cost_usd: float
    judge_cost_usd: float
    unknown_cost_tasks: int
    errors: int
    agent_errors: int
    judge_errors: int
    unscored: int
    synthesized: int
    # These three are None in a summary that an earlier version stored.
    cut_off: int | None
    refused: int | None
    tool_results_cut: int | None
    # Harbor tasks on which the agent ran out of time.
    timed_out: int
    # Trials whose answer came from an earlier run. What it cost then is part of `cost_usd`.
    reused: int
    failures: list[FailureGroup]


class Summary(RowFigures, CountFigures):
    """summary.json, which is also the output of the evaluation's card."""

    run_id: str
    stage: str
    # In a matrix: its name there, and its values by their keys.
    arm: str | None
    settings: dict[str, Any]
    # After how many tasks a race dropped it.
    dropped_after: int | None
    model: str | None
    prompt: str | None
    adapter: str
    commit: str | None
    split: str
    tasks: int
    repeats: int
    runs: int
    stopped_early: bool
    rehearsal: bool
    rejudged_from: str | None
    # The earlier run whose trials would have been reused, if the agent were still the same.
    agent_changed_since: str | None
    # True for Harbor tasks, which cannot be judged again.
    ran_in_containers: bool
    judge_digest: str | None
    tasks_digest: str | None
    wall_s: float


class Standing(TypedDict):
    # "tied" cannot be told apart from the best. None if it is not ranked.
    verdict: Literal["best", "tied", "worse", "dropped"] | None
    # It minus the best, paired by task, with an interval at the ranking's confidence.
    difference: float | None
    interval: list[float] | None
    is_best_for_cost: bool


class Ranking(TypedDict):
    best: str | None
    # Why there is no best.
    no_verdict: str | None
    confidence: float | None
    standings: dict[str, Standing]


class MatrixSummary(TypedDict):
    """A matrix's summary.json, which is also the output of its card."""

    run_id: str
    stage: str
    arms: list[Summary]
    # By the arms' names.
    ranking: Ranking
    raced: bool


class ComparedSide(TypedDict):
    run_id: str
    stage: str
    model: str | None
    prompt: str | None
    adapter: str
    runs: int
    errors: int
    unscored: int
    cost_usd: float | None
    known_cost_usd: float
    # Over the tasks that both sides scored.
    mean_score: float


class TaskPair(TypedDict):
    """A task's mean score on each side of a comparison."""

    id: str
    a: float
    b: float


class Comparison(TypedDict):
    """comparison.json: B minus A."""

    verdict: Literal["better", "worse", "inconclusive"]
    difference: float | None
    # None with fewer than two tasks.
    interval: list[float] | None
    confidence: float
    standard_error: float | None
    tasks: int
    a: ComparedSide
    b: ComparedSide
    cost_difference_usd: float | None
    # The tasks whose scores differ, the largest change first.
    flipped: list[TaskPair]
    warnings: list[str]


class LabelledAnswer(TypedDict):
    arm: str | None
    id: str | int | float
    repeat: int
    label: bool | float
    score: float | None
    feedback: str
    output: Any


class JudgeAgreement(TypedDict):
    """An entry of agreement.json."""

    # Of the labels' file.
    column: str
    # How many have both a label and a score.
    answers: int
    # The lowest score that agrees with a label of "pass". None if the labels are scores.
    pass_score: float | None
    agreement: float | None
    agreement_interval: list[float] | None
    kappa: float | None
    kappa_interval: list[float] | None
    disagreements: list[LabelledAnswer]
    # The answers that have a score but no label, and the labelled trials that have no score.
    unlabelled: int
    unscored: list[dict[str, Any]]
    warnings: list[str]


def json_line(value: Any) -> bytes:
    # The line is all ASCII, so that no reader can mistake U+2028 for its end.
    return json.dumps(value).encode() + b"\n"
