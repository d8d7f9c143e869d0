"""A fit or a forecast as data, which a card stores, and its drawing, which is made when someone looks."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from workers.kernels.arrays import Array

Plot = dict[str, Any]
Point = tuple[float, float]

ARTIFACT = "plot.json"
_INK, _MODEL, _HELD_OUT = "#333333", "#0072b2", "#d55e00"


def curve_plot(
    title: str,
    labels: tuple[str, str],
    seen: "tuple[Array, Array]",
    x: "Array",
    mean: "Array",
    deviation: "Array",
    held_out: "Array | None" = None,
) -> Plot:
    """Predictions at `x`. `held_out` has the true values there."""
    return {
        "kind": "curve",
        "title": title,
        "labels": labels,
        "seen": [_brief(values) for values in seen],
        "x": _brief(x),
        "mean": _brief(mean),
        "deviation": _brief(deviation),
        "held_out": None if held_out is None else _brief(held_out),
    }


def scatter_plot(title: str, label: str, observed: "Array", mean: "Array", deviation: "Array") -> Plot:
    return {
        "kind": "scatter",
        "title": title,
        "labels": [f"observed {label}", f"predicted {label}"],
        "x": _brief(observed),
        "mean": _brief(mean),
        "deviation": _brief(deviation),
    }


def draw(plot: Plot) -> str:
    """As SVG."""
    axes = _new_axes(*plot["labels"])
    x, mean, spread = plot["x"], plot["mean"], [1.96 * each for each in plot["deviation"]]
    if plot["kind"] == "scatter":
        axes.errorbar(
            x, mean, spread, fmt="o", color=_MODEL, markersize=3, elinewidth=0.6, label="mean, 95% interval"
        )
        axes.axline((x[0], x[0]), slope=1, color=_INK, linewidth=0.8, label="exact")
        return _as_svg(axes)
    if plot.get("x_is_date"):
        _show_dates(axes)
    low = [middle - half for middle, half in zip(mean, spread, strict=True)]
    high = [middle + half for middle, half in zip(mean, spread, strict=True)]
    axes.fill_between(x, low, high, color=_MODEL, alpha=0.2, linewidth=0, label="95% interval")
    axes.plot(x, mean, color=_MODEL, linewidth=1, label="mean")
    axes.plot(*plot["seen"], ".", color=_INK, markersize=2 if len(plot["seen"][0]) > 100 else 6, label="data")
    if plot["held_out"]:
        axes.plot(x, plot["held_out"], ".", color=_HELD_OUT, markersize=3, label="held out")
    return _as_svg(axes)


def draw_frontier(baselines: Sequence[Point], discovered: Sequence[Point], frontier: Sequence[Point]) -> str:
    """Each point is a runtime and a score."""
    axes = _new_axes("runtime (s)", "score")
    axes.step(*_columns(frontier), where="post", color=_HELD_OUT, label="frontier")
    axes.plot(*_columns(baselines), "s", color=_INK, label="baseline")
    axes.plot(*_columns(discovered), "o", color=_MODEL, label="discovered")
    return _as_svg(axes)


def _columns(points: Sequence[Point]) -> tuple[list[float], list[float]]:
    ordered = sorted(points)
    return [x for x, _ in ordered], [y for _, y in ordered]


def _brief(values: "Array") -> list[float]:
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
    axes.figure.savefig(drawn := io.StringIO(), format="svg", metadata={"Date": None})
    return drawn.getvalue()
