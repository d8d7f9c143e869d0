"""A table as plain text, for results that are printed among sentences."""

import shutil
import sys
from collections.abc import Iterable, Sequence

_GAP = "  "


def plain_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns that do not fit the terminal go on below, after the first column again."""
    from rich.cells import cell_len, set_cell_size

    lines = [[_cell_text(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    parts = [[0]]
    for column in range(1, len(widths)):
        used = sum(widths[each] + len(_GAP) for each in parts[-1])
        if len(parts[-1]) > 1 and used + widths[column] > room:
            parts.append([0])
        parts[-1].append(column)

    def line_text(line: list[str], columns: list[int]) -> str:
        return _GAP.join(set_cell_size(line[column], widths[column]) for column in columns).rstrip()

    return "\n\n".join("\n".join(line_text(line, columns) for line in lines) for columns in parts)


def _cell_text(cell: object) -> str:
    return "-" if cell is None else " ".join(str(cell).split())
