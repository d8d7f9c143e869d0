"""Results as the blocks of `dispatch.views`. The web board and the saved reports are made of these."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from dispatch.views import Block, Cell, Choice, Facts, Figure, Link, Note, Table, Tone
from workers.evaluation.reports import plain_text, tables
from workers.evaluation.results.formats import Comparison, ResultRow, Summary, TaskPair
from workers.evaluation.results.lineup import Lineup
from workers.evaluation.results.source import Results
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.task_sets import Task
from workers.evaluation.trials import trial_key
from workers.pipelines.outputs import as_text
from workers.pipelines.stage_tasks import question_of

TONES: dict[str, Tone] = {
    "ok": "good",
    "error": "bad",
    "judge_error": "bad",
    "unscored": "warning",
    "synthesized": "warning",
    "better": "good",
    "worse": "bad",
}


@dataclass(frozen=True)
class Layout:
    """How much of a long list is shown. By default, all of it."""

    rows: int | None = None
    characters: int | None = None
    # On the board: the query, which says which page of each list to show.
    query: Mapping[str, str] | None = None

    def page(self, name: str, total: int) -> range:
        size = self.rows or total
        asked = (self.query or {}).get(name, "")
        starts = {str(start): start for start in range(0, total, size or 1)}
        start = starts.get(asked, 0)
        return range(start, min(start + size, total))

    def rest(self, name: str, total: int) -> Iterator[Block]:
        """Says that there are more rows than those shown, and leads to them."""
        if self.rows is None or total <= self.rows:
            return
        if self.query is None:
            yield Note(f"{total - self.rows:,} more are not shown. --report lists all.")
            return
        pages = {
            str(start): f"{start + 1:,} to {min(start + self.rows, total):,} of {total:,}"
            for start in range(0, total, self.rows)
        }
        yield Choice("Rows", name, pages)

    def text(self, value: object) -> str:
        return plain_text.clipped(as_text(value), self.characters)


def summary_blocks(summary: Summary, title: str = "Evaluation") -> Iterator[Block]:
    yield Facts(title, plain_text.summary_facts(summary))
    yield from (Note(remark, "warning") for remark in plain_text.remarks(summary))
    if not summary.get("arm") and (groups := tables.groups_table({"": summary})):
        yield groups


def lineup_blocks(lineup: Lineup, *, with_figure: bool = True) -> Iterator[Block]:
    summaries = lineup.summaries
    yield tables.arms_table(summaries, lineup.ranking)
    yield Note("\n".join(tables.findings(summaries, lineup.ranking)))
    yield from (Note(warning, "warning") for warning in lineup.warnings)
    if with_figure:
        yield from _figure(lineup)
    if groups := tables.groups_table(summaries):
        yield groups


def _figure(lineup: Lineup) -> Iterator[Block]:
    # matplotlib is slow to import.
    from workers.evaluation.reports.chart import score_against_cost

    if svg := score_against_cost(lineup):
        yield Figure("Score against cost", svg)
    if unknown := [name for name, summary in lineup.summaries.items() if summary["cost_usd"] is None]:
        yield Note(f"Score against cost is not drawn where the cost is unknown: {', '.join(unknown)}.")


def verdict_blocks(
    comparison: Comparison, name_of_a: str, name_of_b: str, title: str = "Compared"
) -> Iterator[Block]:
    sides = {
        f"A: {name_of_a}": plain_text.side_facts(comparison["a"]),
        f"B: {name_of_b}": plain_text.side_facts(comparison["b"]),
    }
    labels = list(
        dict.fromkeys(label for facts in sorted(sides.values(), key=len, reverse=True) for label in facts)
    )
    rows = [[name, *map(facts.get, labels)] for name, facts in sides.items()]
    yield Table(title, ["Evaluation", *labels], rows)
    yield Note(plain_text.verdict_sentence(comparison), TONES.get(comparison["verdict"], "plain"))
    yield from (Note(warning, "warning") for warning in comparison["warnings"])


def flipped_blocks(
    a: Results, b: Results, flipped: Sequence[TaskPair], layout: Layout, title: str = "Tasks that flipped"
) -> Iterator[Block]:
    """`flipped` has the losses first. With `layout.characters` at 0, the answers are left out."""
    if not flipped:
        return
    shown = [flipped[index] for index in layout.page("flips", len(flipped))]
    columns = ["Task", "A", "B"]
    rows: list[list[Cell]] = [
        [
            pair["id"],
            round(pair["a"], 3),
            Note(f"{pair['b']:.3g}", "good" if pair["b"] > pair["a"] else "bad"),
        ]
        for pair in shown
    ]
    for letter, side, sign in (("A", a, -1), ("B", b, 1)):
        directions = {pair["id"]: sign * (pair["b"] - pair["a"]) for pair in shown}
        answers = _telling_answers(side, directions, layout) if layout.characters != 0 else {}
        if answers:
            columns += [f"{letter}'s answer", f"Why {letter} scored so"]
            for row, pair in zip(rows, shown, strict=True):
                row += answers[pair["id"]]
    losses = sum(pair["b"] < pair["a"] for pair in flipped)
    yield Table(f"{title}: {losses:,} lost, {len(flipped) - losses:,} gained", columns, rows)
    yield from layout.rest("flips", len(flipped))


def _telling_answers(side: Results, directions: Mapping[str, float], layout: Layout) -> dict[str, list[Cell]]:
    """Of each task's repeats, the best if this side did better than the other, and otherwise the worst."""
    answers: dict[str, list[Cell]] = {}
    extremes: dict[str, float] = {}
    for row in side.rows():
        task, score = str(row["id"]), row["judge"]["score"]
        if task not in directions or score is None:
            continue
        if task not in extremes or (score - extremes[task]) * directions[task] > 0:
            extremes[task] = score
            answer = layout.text(row["output"]) or f"({row['status']})"
            answers[task] = [_trial_cell(side, row, answer), layout.text(plain_text.reason_of(row))]
    return answers


def trial_blocks(results: Results, layout: Layout, title: str = "Trials, lowest first") -> Iterator[Block]:
    return row_blocks(results, results.rows(), results.summary["runs"], layout, title)


def row_blocks(
    results: Results, all_rows: Iterable[ResultRow], total: int, layout: Layout, title: str
) -> Iterator[Block]:
    """Each answer with its judges' reasons."""
    page = layout.page("runs", total)
    rows = heapq.nsmallest(page.stop, all_rows, key=_lowest_first)[page.start :]
    if not rows:
        yield Note(
            f"{results.name} holds scores, but not the answers." if total else "No trial has finished."
        )
        return
    tasks = results.tasks() if isinstance(results, Evaluation) else {}
    judges = list(dict.fromkeys(name for row in rows for name in list(row.get("judges", ()))[1:]))
    columns: dict[str, Sequence[Cell]] = {
        "Task": [_trial_cell(results, row, str(row["id"])) for row in rows],
        "Repeat": [row["repeat"] for row in rows] if any(row["repeat"] > 1 for row in rows) else [],
        "Score": [score_cell(row["status"], row["judge"]["score"]) for row in rows],
        "Question": [layout.text(_question(tasks, row)) or None for row in rows],
        "Answer": [layout.text(row["output"]) for row in rows],
        "Reason": [layout.text(plain_text.reason_of(row)) for row in rows],
        **{f"Judge {name}": [layout.text(_verdict_text(row, name)) for row in rows] for name in judges},
    }
    filled = {name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)}
    yield Table(f"{title}: {total:,}", list(filled), list(zip(*filled.values(), strict=True)))
    yield from layout.rest("runs", total)


def score_cell(status: str, score: float | None) -> Cell:
    if status == "ok":
        return score
    return Note(status if score is None else f"{score:g}, {status}", TONES.get(status, "plain"))


def _trial_cell(results: Results, row: ResultRow, text: str) -> Cell:
    """A link to the trial's page, which only the store has."""
    if not isinstance(results, Evaluation):
        return text
    path = f"{results.stage}/{trial_key(row['id'], row['repeat'])}/judge"
    return Link(text, results.card.stage, results.run.id, {"card": path}, view_only=True)


def _lowest_first(row: ResultRow) -> tuple[bool, float]:
    return row["status"] == "ok", row["judge"]["score"] or 0


def _question(tasks: Mapping[str, Task], row: ResultRow) -> str:
    return question_of(tasks.get(str(row["id"]), {}))


def _verdict_text(row: ResultRow, judge: str) -> str:
    verdict = row.get("judges", {}).get(judge)
    if verdict is None:
        return ""
    score = verdict["status"] if verdict["score"] is None else f"{verdict['score']:g}"
    return f"{score}: {verdict['feedback']}" if verdict["feedback"] else score
