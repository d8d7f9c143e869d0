"""Several evaluations side by side, as the tables that the terminal, the board and the reports all show."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from dispatch import format_usd
from dispatch.views import Cell, Note, Table, Tone
from workers.evaluation.display_names import setting_text, setting_texts
from workers.evaluation.results.formats import ComparedSide, Ranking, Standing, Summary
from workers.evaluation.results.ranking import cost_of_a_trial, equals_of_best, shown_standings

# By name, as in the ranking.
Summaries = Mapping[str, Summary]
_Column = Callable[[Summary], Cell]

_TONES: dict[str | None, Tone] = {"best": "good", "worse": "bad", "dropped": "warning"}


def arms_table(summaries: Summaries, ranking: Ranking, title: str = "Arms") -> Table:
    """The best comes first. A figure that no arm has gets no column."""
    settings = varied_settings(summaries)
    keys = list(next(iter(settings.values())))
    figures = {
        heading: column
        for heading, column in _figure_columns(summaries).items()
        if any(column(summary) is not None for summary in summaries.values())
    }
    standings = shown_standings(ranking)
    rows = []
    for name in in_order(summaries, ranking):
        summary = summaries[name]
        standing = _standing(standings[name], summary)
        cells = [column(summary) for column in figures.values()]
        rows.append([name, *settings[name].values(), score_and_interval(summary), standing, *cells])
    return Table(title, ["Arm", *_short_keys(keys), "Score (95%)", "Standing", *figures], rows)


def groups_table(summaries: Summaries) -> Table | None:
    """A row for each value of `group_by`, and a column for each arm, or the reverse if that is narrower."""
    grouped = {name: summary for name, summary in summaries.items() if summary.get("groups")}
    if not grouped:
        return None
    rows: list[list[Cell]] = []
    for value in dict.fromkeys(value for summary in grouped.values() for value in summary["groups"]):
        groups = [summary["groups"].get(value) for summary in grouped.values()]
        tasks = max(group["tasks"] for group in groups if group)
        rows.append([value, tasks, *(group and score_and_interval(group) for group in groups)])
    field = next(iter(grouped.values()))["group_by"] or ""
    if len(grouped) > len(rows):
        headings = [f"{value} ({tasks:,} tasks)" for value, tasks, *_ in rows]
        by_arm = [[name, *(row[column] for row in rows)] for column, name in enumerate(grouped, start=2)]
        return Table(f"By {field}", ["Arm", *headings], by_arm)
    columns = list(grouped) if len(summaries) > 1 else ["Score (95%)"]
    return Table(f"By {field}", [field, "Tasks", *columns], rows)


def findings(summaries: Summaries, ranking: Ranking) -> Iterator[str]:
    """What the table of arms comes to, a sentence at a time."""
    labels = arm_labels(summaries)
    standings = ranking["standings"]

    def having(verdict: str | None) -> list[str]:
        return [name for name in in_order(summaries, ranking) if standings[name]["verdict"] == verdict]

    if dropped := having("dropped"):
        yield (
            f"The race dropped {len(dropped):,} of {len(summaries):,} arms, which were unlikely to come first."
            " That does not prove them worse. Their scores are from fewer tasks, and likely too low."
        )
        if summaries[dropped[0]]["rejudged_from"]:
            yield "The race went by the earlier judge. With this one, a dropped arm might have come first."
    if ranking["best"] is None:
        yield f"There is no ranking: {ranking['no_verdict']}."
        return
    equals = equals_of_best(ranking)
    if equals:
        yield f"No one arm is best. These score the same: {', '.join(labels[name] for name in equals)}."
    else:
        yield f"Best: {labels[ranking['best']]}."
    if tied := [name for name in having("tied") if name not in equals]:
        best = "them" if equals else "it"
        yield f"Cannot be told apart from {best}, allowing for all the comparisons: {', '.join(tied)}."
    elif worse := having("worse"):
        best = equals[0] if equals else "It"
        yield f"{best} is better than {', '.join(worse)}, allowing for all the comparisons."
    if lacking := having(None):
        yield f"Not ranked, for lack of a score: {', '.join(lacking)}."
    if frontier := [name for name in in_order(summaries, ranking) if standings[name]["is_best_for_cost"]]:
        yield f"Best for their cost, as no other scores as high for less: {', '.join(frontier)}."


def in_order(summaries: Summaries, ranking: Ranking) -> list[str]:
    def place(name: str) -> tuple[bool, bool, float]:
        verdict = ranking["standings"][name]["verdict"]
        return verdict != "best", verdict in ("dropped", None), -(summaries[name]["mean_score"] or 0)

    return sorted(summaries, key=place)


def arm_labels(summaries: Summaries) -> dict[str, str]:
    """Each name with what sets it apart, as in "arm-2 (lab/small, steps.md)"."""
    labels = {}
    for name, settings in varied_settings(summaries).items():
        values = ", ".join(filter(None, settings.values()))
        labels[name] = f"{name} ({values})" if values else name
    return labels


def varied_settings(summaries: Summaries) -> dict[str, dict[str, str]]:
    """For each, the keys of its matrix or else its model, prompt and adapter, where any has one."""
    keys_of_each = {tuple(summary.get("settings") or ()) for summary in summaries.values()}
    if len(keys_of_each) == 1 and any(keys_of_each):
        columns = {
            key: setting_texts([summary["settings"][key] for summary in summaries.values()])
            for key in keys_of_each.pop()
        }
        return {
            name: {key: texts[row] for key, texts in columns.items()} for row, name in enumerate(summaries)
        }
    named = {name: what_ran(summary) for name, summary in summaries.items()}
    keys = dict.fromkeys(key for values in named.values() for key in values)
    return {name: {key: values.get(key, "") for key in keys} for name, values in named.items()}


def what_ran(summary: Summary) -> dict[str, str]:
    """The model, the prompt, the adapter and any other key of a matrix, where there is one."""
    adapter = None if summary["adapter"] == "none" else summary["adapter"]
    named = {"model": summary.get("model"), "prompt": summary.get("prompt"), "adapter": adapter}
    for key, value in (summary.get("settings") or {}).items():
        if value not in named.values() and setting_text(value) not in named.values():
            named[key] = setting_text(value)
    return {key: value for key, value in named.items() if value}


def _short_keys(keys: list[str]) -> list[str]:
    last_words = [key.rpartition(".")[2] for key in keys]
    return last_words if len(set(last_words)) == len(keys) else keys


def _figure_columns(summaries: Summaries) -> dict[str, _Column]:
    columns: dict[str, _Column] = {}
    for summary in summaries.values():
        for name in list(summary.get("judges") or ())[1:]:
            columns[f"Judge {name}"] = _figure("judges", name, "mean_score", as_text=score_text)
    for summary in summaries.values():
        for k in summary.get("pass_at") or ():
            columns[f"pass@{k}"] = _figure("pass_at", k, as_text=score_text)
    columns["Cost"] = cost_text
    # Totals over different numbers of trials do not show which is cheaper.
    if len({summary["runs"] for summary in summaries.values()}) > 1:
        columns["Cost a trial"] = _cost_of_a_trial
    return columns | {
        "Tokens": _figure("tokens", as_text="{:,}".format),
        "Median": _figure("latency_s", "median", as_text=_seconds),
        "p95": _figure("latency_s", "p95", as_text=_seconds),
        "Cut off": _figure("cut_off", as_text="{:,}".format),
        "Failed": lambda summary: f"{summary['errors']:,}" if summary["errors"] else None,
    }


def _cost_of_a_trial(summary: Summary) -> Cell:
    cost = cost_of_a_trial(summary)
    return None if cost is None else format_usd(cost)


def _figure(*keys: str, as_text: Callable[[Any], str]) -> _Column:
    """A summary that an earlier version stored lacks some."""

    def column(summary: Summary) -> Cell:
        value: Any = summary
        for key in keys:
            value = value and value.get(key)
        return None if value is None or value == {} else as_text(value)

    return column


def _standing(standing: Standing, summary: Summary) -> Cell:
    verdict = standing["verdict"]
    if verdict is None:
        return None
    text = f"dropped at {summary['dropped_after']:,}" if verdict == "dropped" else verdict
    if standing["is_best_for_cost"]:
        text += ", best for cost"
    return Note(text, _TONES.get(verdict, "plain"))


def score_and_interval(figures: Mapping[str, Any]) -> str:
    if figures["mean_score"] is None:
        return "none"
    if not figures.get("interval"):
        return score_text(figures["mean_score"])
    low, high = figures["interval"]
    return f"{score_text(figures['mean_score'])} ({score_text(low)} to {score_text(high)})"


def cost_text(summary: Summary | ComparedSide) -> str:
    if summary["cost_usd"] is not None:
        return format_usd(summary["cost_usd"])
    return f"at least {format_usd(summary['known_cost_usd'])}" if summary["known_cost_usd"] else "unknown"


def score_text(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def _seconds(value: float) -> str:
    return f"{value:.2f} s"
