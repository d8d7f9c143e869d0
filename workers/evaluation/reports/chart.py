"""Score against cost, as an SVG document."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from workers.evaluation.reports.tables import varied_settings
from workers.evaluation.results.formats import Standing
from workers.evaluation.results.lineup import Lineup
from workers.evaluation.results.ranking import cost_of_a_trial, shown_standings

# By standing: the legend's words, the marker and its colour. The shapes differ for readers who see no colours.
_STYLES = {
    "best": ("best", "D", "#15803d"),
    "tied": ("tied with it", "o", "#2563eb"),
    "worse": ("worse", "v", "#64748b"),
    "dropped": ("dropped", "X", "#d97706"),
}
_TRIALS_PRICED = 1000
# Costs that span more than this get a logarithmic axis.
_LINEAR_RATIO = 20
# With more text than this, points are labelled with their names, and the table says what those are.
_ALL_LABELS_CHARS = 170
_LABEL_CHARS = 30
_LABEL_POINTS = 10
# Where a label may lie, nearest first: in points from its marker, across and up.
_OFFSETS = [(across, up) for up, across in product((0, 12, -12, 24, -24, 36, -36, 48, -48, 60, -60), (9, -9))]


@dataclass(frozen=True)
class _Point:
    label: str
    cost: float
    score: float
    interval: list[float] | None
    standing: Standing


def score_against_cost(lineup: Lineup) -> str | None:
    """None unless there are two scores and a cost to show."""
    points = _points(lineup)
    if len(points) < 2 or not any(point.cost for point in points):
        return None
    figure = Figure(figsize=(5.8, 3.9), dpi=72, layout="constrained")
    axes = figure.subplots()
    _draw_points(axes, points)
    _set_up_axes(axes, [point.cost for point in points])
    _leave_room_for_labels(axes, max(len(point.label) for point in points))
    figure.legend(loc="outside upper center", ncols=5, frameon=False, columnspacing=1, handletextpad=0.3)
    # Labels are placed by where the points have come to lie, so the layout must not change again.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    _label_points(axes, points)
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _points(lineup: Lineup) -> list[_Point]:
    labels = _labels(lineup)
    standings = shown_standings(lineup.ranking)
    points = []
    for name, summary in lineup.summaries.items():
        cost, score = cost_of_a_trial(summary), summary["mean_score"]
        standing = standings[name]
        if cost is not None and score is not None and standing["verdict"]:
            points.append(
                _Point(labels[name], cost * _TRIALS_PRICED, score, summary.get("interval"), standing)
            )
    return sorted(points, key=lambda point: -point.score)


def _labels(lineup: Lineup) -> Mapping[str, str]:
    settings = varied_settings(lineup.summaries)
    labels = {name: ", ".join(filter(None, values.values())) for name, values in settings.items()}
    texts = set(labels.values())
    are_distinct = len(texts) == len(labels) and all(texts)
    # The font has few other letters.
    each_fits = all(len(text) <= _LABEL_CHARS and text.isascii() for text in texts)
    if are_distinct and each_fits and sum(map(len, texts)) <= _ALL_LABELS_CHARS:
        return labels
    return {name: name[-_LABEL_CHARS:] for name in labels}


def _draw_points(axes: Axes, points: list[_Point]) -> None:
    for verdict, (words, marker, colour) in _STYLES.items():
        if alike := [point for point in points if point.standing["verdict"] == verdict]:
            costs, scores = [point.cost for point in alike], [point.score for point in alike]
            axes.plot(costs, scores, marker, color=colour, markersize=7, label=words, zorder=3)
        for point in alike:
            if point.interval:
                axes.plot([point.cost] * 2, point.interval, color=colour, alpha=0.4, linewidth=1.2)
    frontier = sorted((point.cost, point.score) for point in points if point.standing["is_best_for_cost"])
    if len(frontier) > 1:
        costs, scores = [cost for cost, _ in frontier], [score for _, score in frontier]
        axes.plot(costs, scores, "--", color="#94a3b8", linewidth=1, label="best for cost")


def _set_up_axes(axes: Axes, costs: list[float]) -> None:
    if min(costs) > 0 and max(costs) > _LINEAR_RATIO * min(costs):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(0.08)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda usd, _: f"${usd:,g}" if usd >= 0 else ""))
    axes.set(xlabel=f"cost of {_TRIALS_PRICED:,} trials", ylabel="mean score, with its 95% interval")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


def _leave_room_for_labels(axes: Axes, characters: int) -> None:
    """To the right of the last point, as a share of the axis."""
    axes.autoscale_view()
    share = min(0.022 * characters, 0.5)
    right, _ = axes.transData.inverted().transform(axes.transAxes.transform((1 + share, 0)))
    axes.set_xlim(right=right)


def _label_points(axes: Axes, points: list[_Point]) -> None:
    """Each label takes the nearest place that covers no marker and no other label."""
    centres = [axes.transData.transform((point.cost, point.score)) for point in points]
    taken = [Bbox.from_bounds(x - 5, y - 5, 10, 10) for x, y in centres]
    for point, (x, y) in zip(points, centres, strict=True):
        width = 0.58 * _LABEL_POINTS * len(point.label)
        boxes = {
            (across, up): Bbox.from_bounds(x + across - (width if across < 0 else 0), y + up - 5.5, width, 11)
            for across, up in _OFFSETS
        }
        across, up = min(boxes, key=lambda offset: _clashes(boxes[offset], taken, axes.bbox))
        taken.append(boxes[across, up])
        line = {
            "arrowstyle": "-",
            "color": "#94a3b8",
            "linewidth": 0.6,
            "relpos": (across < 0, 0.5),
            "shrinkA": 0,
        }
        axes.annotate(
            point.label,
            (point.cost, point.score),
            xytext=(across, up),
            textcoords="offset points",
            ha="left" if across > 0 else "right",
            va="center",
            fontsize=_LABEL_POINTS,
            parse_math=False,
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0},
            zorder=2.5,
            arrowprops=line if up else None,
        )


def _clashes(box: Bbox, taken: list[Bbox], frame: Bbox) -> int:
    is_inside = frame.contains(box.x0, box.y0) and frame.contains(box.x1, box.y1)
    return box.count_overlaps(taken) + (0 if is_inside else len(taken))
