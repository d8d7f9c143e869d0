"""Lays out boxes and arrows from left to right."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

WIDTH, HEIGHT = 184, 52
_COLUMN_GAP, _ROW_GAP = 44, 14

# A box's name and a column. In a column to the right of the box, the place is a gap kept free for the box's arrows.
_Place = tuple[str, int]


@dataclass(frozen=True)
class GraphLayout:
    width: float
    height: float
    # Each box's top left corner.
    boxes: dict[str, tuple[float, float]]
    # SVG path data, and whether the path ends at a box.
    arrows: list[tuple[str, bool]]
    box_size: tuple[int, int] = (WIDTH, HEIGHT)


def lay_out(after: Mapping[str, Sequence[str]]) -> GraphLayout:
    """`after` maps each box to those that point at it. Unknown names are ignored; no arrow crosses a box."""
    after = {
        name: [each for each in dict.fromkeys(before) if each in after] for name, before in after.items()
    }
    column: dict[str, int] = {}
    for name in TopologicalSorter(after).static_order():
        column[name] = max((column[each] + 1 for each in after[name]), default=0)
    sources = _sources(after, column)
    heights = {(name, at): HEIGHT if column[name] == at else 0 for name, at in sources}
    middles = _stack(sources, heights)
    arrows = []
    for place, before in sources.items():
        is_box = heights[place] > 0
        for source in before:
            path = _arrow(_left(place[1]), middles[source], middles[place], passes=not is_box)
            arrows.append((path, is_box))
    return GraphLayout(
        width=_left(max(column.values(), default=0)) + WIDTH,
        height=max((middles[place] + heights[place] / 2 for place in sources), default=0),
        boxes={name: (_left(column[name]), middles[name, column[name]] - HEIGHT / 2) for name in after},
        arrows=arrows,
    )


def _sources(after: Mapping[str, Sequence[str]], column: Mapping[str, int]) -> dict[_Place, list[_Place]]:
    """For each place, the places in the column before it from which an arrow comes."""
    sources: dict[_Place, list[_Place]] = {}
    for name, before in after.items():
        sources[name, column[name]] = [(each, column[name] - 1) for each in before]
        for each in before:
            for passed in range(column[each] + 1, column[name]):
                sources[each, passed] = [(each, passed - 1)]
    return sources


def _stack(sources: Mapping[_Place, Sequence[_Place]], heights: Mapping[_Place, int]) -> dict[_Place, float]:
    """The height of each place's middle: level with what points at it, as far as there is room."""
    columns = defaultdict(list)
    for place in sources:
        columns[place[1]].append(place)
    middles: dict[_Place, float] = {}
    for at in sorted(columns):
        wanted = {place: fmean([middles[each] for each in sources[place]] or [0]) for place in columns[at]}
        free_from = 0.0
        for place in sorted(wanted, key=lambda place: (wanted[place], not heights[place])):
            middles[place] = round(max(wanted[place], free_from + heights[place] / 2))
            free_from = middles[place] + heights[place] / 2 + _ROW_GAP
    return middles


def _left(column: int) -> float:
    return column * (WIDTH + _COLUMN_GAP)


def _arrow(end: float, from_y: float, to_y: float, *, passes: bool) -> str:
    start, middle = end - _COLUMN_GAP, end - _COLUMN_GAP / 2
    if passes:
        return f"M{start} {from_y}C{middle} {from_y} {middle} {to_y} {end} {to_y}h{WIDTH}"
    return f"M{start} {from_y}C{middle} {from_y} {middle - 6} {to_y} {end - 8} {to_y}h8"
