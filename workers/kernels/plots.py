"""A fit or a forecast as data, which a card stores, and its drawing, which is made when someone looks."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from workers.kernels.arrays import Array

ARTIFACT = "plot.json"
_INK = "#333333"
_MODEL = "#0072b2"
_HELD_OUT = "#d55e00"
# A normal value lies within this many standard deviations of its mean 95 times in 100.
DEVIATIONS_FOR_95 = 1.959964

Point = tuple[float, float]


class _Predictions(TypedDict):
    title: str
    # The labels of the two axes.
    labels: Sequence[str]
    x: list[float]
    mean: list[float]
    deviation: list[float]


class CurvePlot(_Predictions):
    """Predictions along a single input."""

    kind: Literal["curve"]
    # The inputs of the training points, and their targets.
    seen: list[list[float]]
    # The true values at `x`.
    held_out: list[float] | None
    x_is_date: NotRequired[bool]


class ScatterPlot(_Predictions):
    """Predictions against the observed values, which are in `x`."""

    kind: Literal["scatter"]


Plot = CurvePlot | ScatterPlot


def curve_plot(
    title: str,
    labels: tuple[str, str],
    seen: "tuple[Array, Array]",
    x: "Array",
    mean: "Array",
    deviation: "Array",
    held_out: "Array | None" = None,
) -> CurvePlot:
    return {
        "kind": "curve",
        "title": title,
        "labels": labels,
        "seen": [_rounded(values) for values in seen],
        "x": _rounded(x),
        "mean": _rounded(mean),
        "deviation": _rounded(deviation),
        "held_out": None if held_out is None else _rounded(held_out),
    }


def scatter_plot(title: str, label: str, observed: "Array", mean: "Array", deviation: "Array") -> ScatterPlot:
    return {
        "kind": "scatter",
        "title": title,
        "labels": [f"observed {label}", f"predicted {label}"],
        "x": _rounded(observed),
        "mean": _rounded(mean),
        "deviation": _rounded(deviation),
    }


def draw(plot: Plot) -> str:
    """As SVG."""
    axes = _new_axes(*plot["labels"])
    if plot["kind"] == "scatter":
        _draw_scatter(axes, plot)
    else:
        _draw_curve(axes, plot)
    return _as_svg(axes)


def draw_frontier(baselines: Sequence[Point], discovered: Sequence[Point], frontier: Sequence[Point]) -> str:
    """Each point is a runtime and a score."""
    axes = _new_axes("runtime (s)", "score")
    axes.step(*_columns(frontier), where="post", color=_HELD_OUT, label="frontier")
    axes.plot(*_columns(baselines), "s", color=_INK, label="baseline")
    axes.plot(*_columns(discovered), "o", color=_MODEL, label="discovered")
    return _as_svg(axes)


def _draw_scatter(axes: "Axes", plot: ScatterPlot) -> None:
    x = plot["x"]
    margins = [DEVIATIONS_FOR_95 * deviation for deviation in plot["deviation"]]
    axes.errorbar(
        x,
        plot["mean"],
        margins,
        fmt="o",
        color=_MODEL,
        markersize=3,
        elinewidth=0.6,
        label="mean, 95% interval",
    )
    axes.axline((x[0], x[0]), slope=1, color=_INK, linewidth=0.8, label="exact")


def _draw_curve(axes: "Axes", plot: CurvePlot) -> None:
    if plot.get("x_is_date"):
        _show_dates(axes)
    x = plot["x"]
    predictions = list(zip(plot["mean"], plot["deviation"], strict=True))
    low = [mean - DEVIATIONS_FOR_95 * deviation for mean, deviation in predictions]
    high = [mean + DEVIATIONS_FOR_95 * deviation for mean, deviation in predictions]
    axes.fill_between(x, low, high, color=_MODEL, alpha=0.2, linewidth=0, label="95% interval")
    axes.plot(x, plot["mean"], color=_MODEL, linewidth=1, label="mean")
    seen_x, seen_y = plot["seen"]
    marker_size = 2 if len(seen_x) > 100 else 6
    axes.plot(seen_x, seen_y, ".", color=_INK, markersize=marker_size, label="data")
    if plot["held_out"]:
        axes.plot(x, plot["held_out"], ".", color=_HELD_OUT, markersize=3, label="held out")


def _columns(points: Sequence[Point]) -> tuple[list[float], list[float]]:
    ordered = sorted(points)
    return [x for x, _ in ordered], [y for _, y in ordered]


def _rounded(values: "Array") -> list[float]:
    return [float(f"{value:.12g}") for value in values.tolist()]


def _new_axes(x_label: str, y_label: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure(figsize=(8, 4), layout="constrained").subplots()
    # A column's name is text, even with dollar signs in it.
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _show_dates(axes: "Axes") -> None:
    """Matplotlib too counts a date as days since 1970."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    locator = AutoDateLocator()  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _as_svg(axes: "Axes") -> str:
    from matplotlib.figure import Figure

    axes.legend(frameon=False)
    assert isinstance(axes.figure, Figure)
    svg = io.StringIO()
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
