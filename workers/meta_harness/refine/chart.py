"""Score by round, as an SVG document."""

import io

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from workers.meta_harness.refine.state import Refinement

_BEST, _OTHERS, _HELD_OUT = "#2563eb", "#94a3b8", "#d97706"


def score_by_round(refinement: Refinement) -> str:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    rounds = [each for each in refinement.rounds if each.score is not None]
    others = [
        each
        for each in refinement.candidates
        if each.status in ("lost", "dropped") and each.score is not None
    ]
    if others:
        label = "others, on the tasks they ran"
        points = [each.round for each in others], [each.score or 0 for each in others]
        axes.plot(*points, ".", color=_OTHERS, markersize=8, label=label)
    points = [each.number for each in rounds], [each.score or 0 for each in rounds]
    axes.plot(*points, "o-", color=_BEST, label="best, on the search tasks")
    if evidence := refinement.evidence:
        ends = [0, refinement.rounds[-1].number], [evidence.baseline, evidence.finalist]
        axes.plot(*ends, "D", color=_HELD_OUT, fillstyle="none", markersize=9, label="on the held-out tasks")
    axes.set(xlabel="round", ylabel="mean score")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
