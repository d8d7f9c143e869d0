"""Summaries and comparisons as plain text."""

from collections.abc import Iterator

from dispatch import format_usd
from dispatch.commands import plain_table
from dispatch.views import Link, Note, Table
from workers.evaluation.reports import tables
from workers.evaluation.reports.tables import cost_text, score_text
from workers.evaluation.results.formats import ComparedSide, Comparison, Ranking, ResultRow, Summary, TaskPair

_FLIPS_SHOWN = 10
_REUSED = "{:,} of the answers, whose cost was paid earlier. --fresh asks again"
_MEANINGS = {
    "error": "the agent failed, which counts as the lowest score",
    "judge_error": "the judge failed, not scored",
    "unscored": "the infrastructure failed, not scored",
}
_VERDICTS = {"better": "B is better than A", "worse": "B is worse than A", "inconclusive": "Inconclusive"}


def headline(summary: Summary) -> str:
    """One line for the evaluation's card."""
    size = f"{summary['tasks']:,} x {summary['repeats']:,} trials"
    if summary["rehearsal"]:
        return f"a rehearsal of {size}, which has no score"
    error = "" if summary["standard_error"] is None else f" ± {summary['standard_error']:.3f}"
    failed = f", {summary['errors']:,} failed" if summary["errors"] else ""
    return f"mean score {summary['mean_score']:.3f}{error} over {size}{failed}"


def summary_facts(summary: Summary) -> dict[str, str]:
    facts = {
        **_what_ran(summary),
        "Trials": "{runs:,} (tasks {tasks:,}, repeats {repeats:,}, split {split})".format_map(summary),
        "Mean score": _mean_score(summary),
    }
    if summary.get("dropped_after"):
        facts["Dropped"] = f"by the race, after {summary['dropped_after']:,} tasks"
    for name, judge in list(summary.get("judges", {}).items())[1:]:
        facts[f"Judge {name}"] = score_text(judge["mean_score"])
        if judge["missing"]:
            facts[f"Judge {name}"] += f" ({judge['missing']:,} trials lack its score)"
    for k, share in summary.get("pass_at", {}).items():
        facts[f"pass@{k}"] = score_text(share)
    if summary["solved_once"] is not None:
        facts["Solved once"] = score_text(summary["solved_once"])
    facts["Cost"] = cost_text(summary)
    if summary["judge_cost_usd"]:
        facts["Cost"] += f", and {format_usd(summary['judge_cost_usd'])} to judge"
    if summary.get("reused"):
        facts["Reused"] = _REUSED.format(summary["reused"])
    if summary.get("tokens"):
        facts["Tokens"] = f"{summary['tokens']:,}"
    if latency := summary.get("latency_s"):
        facts["Latency"] = "median {median:.2f} s, p95 {p95:.2f} s".format_map(latency)
    if summary["cut_off"]:
        facts["Cut off"] = f"{summary['cut_off']:,} of the answers, at the model's limit on tokens"
    if summary["refused"]:
        facts["Refused"] = f"{summary['refused']:,} of the tasks, by the model or its filter"
    if summary["timed_out"]:
        facts["Out of time"] = f"in {summary['timed_out']:,} of the trials, whose work was verified as it was"
    if summary["tool_results_cut"]:
        facts["Tool results"] = f"cut in {summary['tool_results_cut']:,} of the trials, at tool_result_chars"
    if summary["errors"]:
        counts = "agent {agent_errors:,}, judge {judge_errors:,}, infrastructure {unscored:,}".format_map(
            summary
        )
        facts["Failed trials"] = f"{summary['errors']:,} ({counts})"
    if summary["agent_errors"] and not summary["no_verdict"]:
        facts["Mean without them"] = score_text(summary["mean_score_without_failures"])
    return facts


def summary_text(summary: Summary) -> str:
    text = facts_text({"Run": summary["run_id"]} | summary_facts(summary))
    groups = tables.groups_table({"": summary})
    return f"{text}\n\n{table_text(groups)}" if groups else text


def matrix_heading(summaries: tables.Summaries) -> str:
    arms = list(summaries.values())
    size = "arms {}, tasks {tasks:,}, repeats {repeats:,}, split {split}"
    longest = max(arms, key=lambda arm: arm["tasks"])
    facts = {
        "Run": longest["run_id"],
        "Trials": f"{sum(arm['runs'] for arm in arms):,} ({size.format(len(arms), **longest)})",
    }
    if reused := sum(arm["reused"] for arm in arms):
        facts["Reused"] = _REUSED.format(reused)
    if judging := sum(arm["judge_cost_usd"] for arm in arms):
        facts["Judging"] = format_usd(judging)
    return facts_text(facts)


def lineup_text(summaries: tables.Summaries, ranking: Ranking) -> str:
    shown = [tables.arms_table(summaries, ranking), tables.groups_table(summaries)]
    parts = [table_text(table) for table in shown if table]
    return "\n\n".join([*parts, "\n".join(tables.findings(summaries, ranking))])


def table_text(table: Table) -> str:
    rows = ([cell.text if isinstance(cell, Note | Link) else cell for cell in row] for row in table.rows)
    return plain_table(table.columns, rows)


def reason_of(row: ResultRow) -> str:
    return row["error"] or row["judge"]["feedback"]


def clipped(text: str, most: int | None) -> str:
    """The middle is left out, since an answer or an error often comes to its point at the end."""
    if most is None or len(text) <= most:
        return text
    return f"{text[: most // 2]} [...] {text[len(text) - most // 2 :]}"


def facts_text(facts: dict[str, str]) -> str:
    width = max(map(len, facts))
    return "\n".join(f"{label:{width}}  {value}" for label, value in facts.items())


def _what_ran(summary: Summary | ComparedSide) -> dict[str, str]:
    """Summaries that an earlier version stored name only the adapter."""
    named = {"Model": summary.get("model"), "Prompt": summary.get("prompt"), "Adapter": summary["adapter"]}
    return {label: str(value) for label, value in named.items() if value}


def remarks(summary: Summary) -> Iterator[str]:
    """What the reader should know before trusting the mean, and what to do about it."""
    run = summary["run_id"]
    acting_run = summary["rejudged_from"] or run
    for group in summary["failures"]:
        card_run = run if group["card"].rpartition("/")[2].startswith("judge") else acting_run
        yield (
            f"{group['runs']:,} x {_MEANINGS[group['status']]}: {group['error']:.500}\n"
            f"  dispatch show {card_run} {group['card']}"
        )
    if earlier := summary.get("agent_changed_since"):
        yield (
            f"Trials of {earlier} were not reused, as the agent's settings, variables or files have changed."
            " For an agent of your own, every file in the config's folder counts, unless .gitignore lists it."
        )
    if summary["synthesized"]:
        yield f"{summary['synthesized']:,} x a synthesized mock result, not scored"
    if summary["unscored"]:
        work = "judging" if summary["rejudged_from"] else "trials"
        yield f"Redo the unscored {work}: dispatch retry {run} --wait"
    if summary["agent_errors"] and summary["score_range"][0] is None:
        command = "eval CONFIG" if summary["ran_in_containers"] else f"rejudge {run}"
        yield f"To score the crashes: dispatch {command} 'judge.score_range=[LOWEST,HIGHEST]'"
    if summary["agent_errors"] and not summary["rejudged_from"]:
        yield f"After fixing the agent's code: dispatch retry {run} --errors --refresh --wait"
    if summary["judge_errors"] and summary["ran_in_containers"]:
        yield "Harbor's own mean counts a trial without a reward as 0. Here it has no score."
    elif summary["judge_errors"] and not summary["stopped_early"]:
        yield f"After fixing the judge: dispatch rejudge {run}"
    elif summary["judge_errors"]:
        yield f"After fixing the judge's code: dispatch retry {run} --errors --refresh --wait"
    if summary["stopped_early"] and not summary["unscored"]:
        yield f"To go on regardless: dispatch retry {run} --wait"


def side_facts(side: ComparedSide) -> dict[str, str]:
    return {
        **_what_ran(side),
        "Mean score": score_text(side["mean_score"]),
        "Failed trials": f"{side['errors']:,} of {side['runs']:,}",
        "Cost": cost_text(side),
    }


def verdict_sentence(comparison: Comparison) -> str:
    bounds = "one task gives no interval"
    if comparison["interval"]:
        low, high = comparison["interval"]
        bounds = f"95% interval {low:+.3f} to {high:+.3f}"
    verdict = _VERDICTS[comparison["verdict"]]
    return f"{verdict}: {comparison['difference']:+.3f} ({bounds}; tasks paired: {comparison['tasks']:,})."


def comparison_text(comparison: Comparison) -> str:
    lines = [
        _side_line("A", comparison["a"]),
        _side_line("B", comparison["b"]),
        "",
        verdict_sentence(comparison),
    ]
    if lost := [task for task in comparison["flipped"] if task["b"] < task["a"]]:
        lines.append(f"Lost on {_task_list(lost)}")
    if gained := [task for task in comparison["flipped"] if task["b"] > task["a"]]:
        lines.append(f"Gained on {_task_list(gained)}")
    return "\n".join(lines)


def _side_line(letter: str, side: ComparedSide) -> str:
    facts = ", ".join(f"{label.lower()} {value}" for label, value in side_facts(side).items())
    return f"{letter}  {side['run_id']}:{side['stage']}  {facts}"


def _task_list(tasks: list[TaskPair]) -> str:
    shown = [f"{task['id']} ({task['a']:.3g} -> {task['b']:.3g})" for task in tasks[:_FLIPS_SHOWN]]
    if len(tasks) > _FLIPS_SHOWN:
        shown.append(f"and {len(tasks) - _FLIPS_SHOWN:,} more (--json and --report list all)")
    return f"{len(tasks):,}: {', '.join(shown)}"


def _mean_score(summary: Summary) -> str:
    if summary["rehearsal"]:
        return "none: this is a rehearsal"
    if summary["no_verdict"]:
        return f"none: {summary['no_verdict']}"
    mean = score_text(summary["mean_score"])
    if summary["standard_error"] is None:
        return mean
    return f"{mean} ± {summary['standard_error']:.3f} (standard error, by task)"
