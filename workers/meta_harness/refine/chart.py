"""Score by round, as an SVG document."""

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from workers.meta_harness.refine.state import Refinement

_BEST, _OTHERS, _HELD_OUT = "#2563eb", "#94a3b8", "#d97706"


def score_by_round(refinement: Refinement) -> str:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    losers = refinement.with_status("lost", "dropped")
    if others := [(each.round, each.score) for each in losers if each.score is not None]:
        _plot(axes, others, ".", color=_OTHERS, markersize=8, label="others, on the tasks they ran")
    best = [(each.number, each.score) for each in refinement.rounds if each.score is not None]
    _plot(axes, best, "o-", color=_BEST, label="best, on the search tasks")
    if evidence := refinement.evidence:
        ends = [(0, evidence.baseline), (refinement.rounds[-1].number, evidence.finalist)]
        _plot(axes, ends, "D", color=_HELD_OUT, fillstyle="none", markersize=9, label="on the held-out tasks")
    axes.set(xlabel="round", ylabel="mean score")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _plot(axes: Axes, points: list[tuple[int, float]], marker: str, **style: Any) -> None:
    axes.plot([number for number, _ in points], [score for _, score in points], marker, **style)
