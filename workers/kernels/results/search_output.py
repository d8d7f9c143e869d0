"""The output of a `kernel-search` card, and of its conversations. docs/reference/kernel-search.md explains the keys."""

from typing import Any, NotRequired, TypedDict

from workers.kernels.results.archive import Entry, EntryDocument, EntryRow, RankingRow, best_of, ranking

_RANKING_ROWS = 50


class BestRow(EntryRow):
    # What the candidate's file would hold.
    candidate: dict[str, Any]


class Leaderboard(TypedDict):
    best: BestRow | None
    best_baseline: BestRow | None
    # How many the archive holds. The ranking has only the first of them.
    candidates: int
    ranking: list[RankingRow]


class HeldOutScore(TypedDict):
    candidate_id: str
    name: str
    score: float | None
    detail: str


class ConversationOutput(TypedDict):
    model: str
    ended_by: str
    rounds: int
    tool_calls: int
    # The ids of the candidates that it scored.
    scored: list[str]
    best_score: float | None
    last_words: NotRequired[str | None]
    # With these, a replay of the conversation can fill the archive of another run.
    entries: NotRequired[list[EntryDocument]]


class ConversationRow(TypedDict):
    stage: str
    state: str
    error: dict[str, Any] | None
    # Only a conversation that completed has the others, which come from its output.
    model: NotRequired[str]
    ended_by: NotRequired[str]
    rounds: NotRequired[int]
    tool_calls: NotRequired[int]
    scored: NotRequired[list[str]]
    best_score: NotRequired[float | None]
    last_words: NotRequired[str | None]


class SearchOutput(Leaderboard):
    # Under "best" and "best_baseline", if the search has held-out options.
    held_out: dict[str, HeldOutScore]
    conversations: list[ConversationRow]


def child_role(search_role: str | None, part: str) -> str:
    """The role that a search adds for its "conversation", "baselines", "best" or "held-out" cards."""
    return f"{search_role}.{part}"


def leaderboard(entries: list[Entry]) -> Leaderboard:
    def best_row(origin: str) -> BestRow | None:
        entry = best_of(entries, origin)
        if entry is None:
            return None
        return {**entry.row(), "candidate": entry.candidate.as_file()}

    return {
        "best": best_row("discovered"),
        "best_baseline": best_row("baseline"),
        "candidates": len(entries),
        "ranking": ranking(entries)[:_RANKING_ROWS],
    }


def winners_of(output: Leaderboard) -> dict[str, BestRow]:
    """Those of "best" and "best_baseline" that the search has."""
    rows = {"best": output["best"], "best_baseline": output["best_baseline"]}
    return {key: row for key, row in rows.items() if row}


def search_summary(output: SearchOutput) -> str:
    parts = []
    if best := output["best"]:
        parts.append(f"the best discovery {best['name']} scores {best['score']:.6g}")
    else:
        parts.append("no discovery was accepted and scored")
    if baseline := output["best_baseline"]:
        parts.append(f"the best baseline {baseline['name']} scores {baseline['score']:.6g}")

    conversations = output["conversations"]
    incomplete = sum(each["state"] != "completed" for each in conversations)
    if incomplete:
        parts.append(f"{incomplete} of {len(conversations)} conversations did not complete")
    for ending, description in (("max_tokens", "a reply that was cut off"), ("refusal", "a refusal")):
        count = sum(each.get("ended_by") == ending for each in conversations)
        if count:
            parts.append(f"{count} of {len(conversations)} conversations ended with {description}")
    return f"{output['candidates']} candidates: {'; '.join(parts)}"
