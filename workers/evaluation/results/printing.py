"""Summaries and comparisons as plain text."""

from typing import Any

from dispatch import format_usd
from workers.evaluation.results.comparison import verdict_sentence

_FLIPS_SHOWN = 10
_MEANINGS = {
    "error": "the agent failed, which counts as the lowest score",
    "judge_error": "the judge failed, not scored",
    "unscored": "the infrastructure failed, not scored",
}


def summary_facts(summary: dict[str, Any]) -> dict[str, str]:
    mean, error = _score(summary["mean_score"]), summary["standard_error"]
    if summary["rehearsal"]:
        mean = "none: this is a rehearsal"
    elif summary["no_verdict"]:
        mean = f"none: {summary['no_verdict']}"
    elif error is not None:
        mean += f" ± {error:.3f} (standard error, by task)"
    facts = {
        "Adapter": summary["adapter"],
        "Runs": "{runs:,} (tasks {tasks:,}, repeats {repeats:,}, split {split})".format(**summary),
        "Mean score": mean,
    }
    if summary["solved_once"] is not None:
        facts["Solved once"] = _score(summary["solved_once"])
    facts["Cost"] = _cost(summary)
    if summary["judge_cost_usd"]:
        facts["Cost"] += f", and {format_usd(summary['judge_cost_usd'])} to judge"
    if summary["cut_off"]:
        facts["Cut off"] = f"{summary['cut_off']:,} of the answers, at the model's limit on tokens"
    if summary["refused"]:
        facts["Refused"] = f"{summary['refused']:,} of the tasks, by the model or its filter"
    if summary["tool_results_cut"]:
        facts["Tool results"] = f"cut in {summary['tool_results_cut']:,} of the runs, at tool_result_chars"
    if summary["errors"]:
        counts = "agent {agent_errors:,}, judge {judge_errors:,}, infrastructure {unscored:,}".format(
            **summary
        )
        facts["Failed runs"] = f"{summary['errors']:,} ({counts})"
    if summary["agent_errors"] and not summary["no_verdict"]:
        facts["Mean without them"] = _score(summary["mean_score_without_failures"])
    return facts


def summary_text(summary: dict[str, Any]) -> str:
    facts = {"Run": summary["run_id"]} | summary_facts(summary)
    width = max(map(len, facts))
    return "\n".join(f"{label:{width}}  {value}" for label, value in facts.items())


def remarks(summary: dict[str, Any]) -> list[str]:
    """What the reader should know before trusting the mean, and what to do about it."""
    run = summary["run_id"]
    lines = [
        f"{each['runs']:,} x {_MEANINGS[each['status']]}: {each['error']:.500}\n"
        f"  dispatch show {run if each['card'].endswith('/judge') else summary['rejudged_from'] or run} {each['card']}"
        for each in summary["failures"]
    ]
    if summary["synthesized"]:
        lines.append(f"{summary['synthesized']:,} x a synthesized mock result, not scored")
    if summary["unscored"]:
        lines.append(
            f"Redo the unscored {'judging' if summary['rejudged_from'] else 'runs'}: dispatch retry {run} --wait"
        )
    if summary["agent_errors"] and summary["score_range"][0] is None:
        lines.append(f"To score the crashes: dispatch rejudge {run} 'judge.score_range=[LOWEST,HIGHEST]'")
    if summary["agent_errors"] and not summary["rejudged_from"]:
        lines.append(f"After fixing the agent's code: dispatch retry {run} --errors --refresh --wait")
    if summary["judge_errors"] and not summary["stopped_early"]:
        lines.append(f"After fixing the judge: dispatch rejudge {run}")
    elif summary["judge_errors"]:
        lines.append(f"After fixing the judge's code: dispatch retry {run} --errors --refresh --wait")
    if summary["stopped_early"] and not summary["unscored"]:
        lines.append(f"To go on regardless: dispatch retry {run} --wait")
    return lines


def side_facts(side: dict[str, Any]) -> dict[str, str]:
    return {
        "Adapter": side["adapter"],
        "Mean score": _score(side["mean_score"]),
        "Failed runs": f"{side['errors']:,} of {side['runs']:,}",
        "Cost": _cost(side),
    }


def comparison_text(comparison: dict[str, Any]) -> str:
    lines = [
        f"{name.upper()}  {side['run_id']}:{side['stage']}  "
        + ", ".join(f"{label.lower()} {value}" for label, value in side_facts(side).items())
        for name in "ab"
        for side in [comparison[name]]
    ]
    lines += ["", verdict_sentence(comparison)]
    for heading, sign in (("Gained", 1), ("Lost", -1)):
        if tasks := [task for task in comparison["flipped"] if (task["b"] - task["a"]) * sign > 0]:
            shown = [f"{task['id']} ({task['a']:.3g} -> {task['b']:.3g})" for task in tasks[:_FLIPS_SHOWN]]
            more = ", ... (--json lists all)" if len(tasks) > _FLIPS_SHOWN else ""
            lines.append(f"{heading} on {len(tasks):,}: {', '.join(shown)}{more}")
    return "\n".join(lines)


def _score(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def _cost(summary: dict[str, Any]) -> str:
    if summary["cost_usd"] is not None:
        return format_usd(summary["cost_usd"])
    return f"at least {format_usd(summary['known_cost_usd'])}" if summary["known_cost_usd"] else "unknown"
