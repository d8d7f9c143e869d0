"""How the text in a table's column becomes a kernel's input: as a number, a date or a category."""

import math
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NoReturn

from pydantic import BaseModel, ConfigDict

from dispatch import BadInput, Problem, unknown_name
from workers.kernels.data import dates

_POINT_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d+)([eE][+-]?\d+)?")
_COMMA_NUMBER = re.compile(r"[+-]?([1-9]\d{0,2}(?>\.\d{3})++|\d++|(?=,\d))(,\d++)?([eE][+-]?\d+)?")
_THOUSANDS_BY_COMMA = re.compile(r"[+-]?[1-9]\d{0,2}(?>,\d{3})++(\.\d++)?")
_THOUSANDS_BY_POINT = re.compile(r"[+-]?[1-9]\d{0,2}(?>\.\d{3})++")
# Such as "$12", "5%" and "12 kg". As categories they would lose their order.
_QUANTITY = re.compile(r"\W{0,3}\d")
_MOST_CATEGORIES = 32
_CELLS_TRIED_AS_DATES = 20


# A file with semicolons may use either mark, which is "unknown" until one of its cells shows it.
DecimalMark = Literal[".", ",", "unknown"]


@dataclass(frozen=True)
class Cells:
    """A column's texts, without gaps, and where each was written."""

    name: str
    source: str
    places: Sequence[str]
    texts: Sequence[str]
    decimal_mark: DecimalMark = "."

    def refuse(self, message: str, index: int | None = None) -> NoReturn:
        place = "" if index is None else self.places[index]
        raise BadInput(Problem(f'the column "{self.name}" {message}', self.source, place))


class Column(BaseModel):
    """How one column is encoded. It is kept with the training data, so that new rows are read in the same way."""

    model_config = ConfigDict(frozen=True)

    name: str
    kind: Literal["number", "date", "category"] = "number"
    date_format: str | None = None
    categories: list[str] = []
    # A number or a date enters the kernel as (value - origin) / unit.
    origin: float = 0
    unit: float = 1

    @property
    def is_plain(self) -> bool:
        """Whether its numbers are the inputs, unchanged."""
        return self == Column(name=self.name)

    @property
    def input_names(self) -> list[str]:
        if self.kind != "category":
            return [self.name]
        return [f"{self.name}={category}" for category in self._marked_categories]

    @property
    def note(self) -> str | None:
        """What the user is told about the encoding."""
        if self.kind == "date":
            return f'The dates in "{self.name}" count as days since 1970-01-01.'
        if self.kind == "category":
            return f'The text in "{self.name}" became inputs of 0 or 1: {", ".join(self.input_names)}.'
        return None

    def encode(self, cells: Cells) -> list[list[float]]:
        """The inputs that each cell gives. Raises BadInput."""
        if self.kind == "category":
            return [self._indicators(cells, index) for index in range(len(cells.texts))]
        values = _days(cells, self.date_format) if self.kind == "date" else numbers_in(cells)
        return [[(value - self.origin) / self.unit] for value in values]

    @property
    def _marked_categories(self) -> list[str]:
        # One input tells two categories apart.
        return self.categories[1:] if len(self.categories) == 2 else self.categories

    def _indicators(self, cells: Cells, index: int) -> list[float]:
        text = cells.texts[index]
        if text not in self.categories:
            unknown = unknown_name("category", f"{text:.40}", self.categories)
            cells.refuse(f"holds a value that the training rows lack: {unknown}", index)
        return [float(text == category) for category in self._marked_categories]


def infer_column(cells: Cells, *, is_categorical: bool = False, advice: str = "") -> Column:
    """Raises BadInput for a column of none of the three kinds, with `advice` or else the flags that would help."""
    categories = sorted(set(cells.texts))
    if is_categorical:
        return Column(name=cells.name, kind="category", categories=categories)
    if holds_dates(cells):
        return Column(name=cells.name, kind="date", date_format=_date_format(cells, None))
    quoted = shlex.quote(cells.name)
    flags = (
        advice
        or f"give --categorical {quoted} to use its values as categories, or --ignore {quoted} to leave it out"
    )
    if any(_QUANTITY.match(text) for text in categories):
        # This raises BadInput unless every cell is a number.
        numbers_in(cells, f"Correct it, or {flags}.")
        return Column(name=cells.name)
    most_categories = min(_MOST_CATEGORIES, max(len(cells.texts) // 2, 2))
    if len(categories) > most_categories:
        cells.refuse(f'holds {len(categories):,} different texts, such as "{categories[0]:.40}": {flags}.')
    return Column(name=cells.name, kind="category", categories=categories)


def holds_dates(cells: Cells) -> bool:
    tried = cells.texts[:_CELLS_TRIED_AS_DATES]
    if any(map(is_number, tried)):
        # 20310131 is a date only under a name that says so.
        return "date" in cells.name.lower() and bool(dates.formats_of(cells.texts))
    return any(dates.formats_of([text]) for text in tried)


def is_number(text: str) -> bool:
    return bool(_POINT_NUMBER.fullmatch(text) or _COMMA_NUMBER.fullmatch(text))


def decimal_mark_among(texts: Iterable[str]) -> DecimalMark:
    mark: DecimalMark = "unknown"
    for text in texts:
        if has_decimal_comma(text):
            return ","
        if "." in text and _POINT_NUMBER.fullmatch(text) and not _THOUSANDS_BY_POINT.fullmatch(text):
            mark = "."
    return mark


def has_decimal_comma(text: str) -> bool:
    return "," in text and bool(_COMMA_NUMBER.fullmatch(text))


def numbers_in(cells: Cells, advice: str = "Correct it.") -> list[float]:
    """Raises BadInput for the first cell that is not a finite number."""
    texts = [text.replace("\N{MINUS SIGN}", "-") for text in cells.texts]
    uses_commas = _uses_decimal_commas(cells, texts)
    pattern = _COMMA_NUMBER if uses_commas else _POINT_NUMBER
    numbers = []
    for index, text in enumerate(texts):
        if not pattern.fullmatch(text):
            cells.refuse(f'holds "{text:.40}", which is not a number. {_advice_on(text) or advice}', index)
        number = float(text.replace(".", "").replace(",", ".") if uses_commas else text)
        if not math.isfinite(number):
            cells.refuse(f'holds "{text:.40}", which is not a finite number', index)
        numbers.append(number)
    return numbers


def _uses_decimal_commas(cells: Cells, texts: Sequence[str]) -> bool:
    with_commas = [text for text in texts if has_decimal_comma(text)]
    if cells.decimal_mark == ".":
        # 1,234 may be one or a thousand, but 0,022 and 1,5 leave no doubt.
        return not all(map(_THOUSANDS_BY_COMMA.fullmatch, with_commas))
    with_points = [text for text in texts if "." in text]
    if with_points and not with_commas and all(map(_THOUSANDS_BY_POINT.fullmatch, with_points)):
        message = (
            f'holds "{with_points[0]}", whose point may mark thousands. Remove it, or write a decimal comma.'
        )
        cells.refuse(message, texts.index(with_points[0]))
    return bool(with_commas)


def _advice_on(text: str) -> str | None:
    if re.fullmatch(r"\d\d?[./-]\w+[./-]\d\d( .*)?|[A-Za-z]{3}-\d\d", text):
        return "If it is a date, write its year in full, as in 2031-01-31."
    if re.fullmatch(r"[+-]?\d[\d.,'\s]+", text):
        return "Use one kind of decimal mark in a column, and no thousands separator."
    return None


def _days(cells: Cells, preferred_format: str | None) -> list[float]:
    date_format = _date_format(cells, preferred_format)
    return [dates.days_of(text, date_format) or 0.0 for text in cells.texts]


def _date_format(cells: Cells, preferred: str | None) -> str:
    """One format must read the whole column, as 01/02/2031 alone does not say which number is the month."""
    formats = dates.formats_of(cells.texts)
    if preferred in formats:
        return preferred
    if not formats:
        index = _first_odd_date(cells.texts)
        cells.refuse(f'holds "{cells.texts[index]:.40}", which is not a date like its others.', index)
    if len(formats) == 1:
        return formats[0]
    for index, text in enumerate(cells.texts):
        if len({dates.days_of(text, each) for each in formats}) > 1:
            cells.refuse(
                f'holds "{text}", whose month may come first or second. Write it as 2031-01-31.', index
            )
    return formats[0]


def _first_odd_date(texts: Sequence[str]) -> int:
    formats = dates.formats_of(texts[:1])
    for index, text in enumerate(texts):
        formats = [each for each in formats if dates.days_of(text, each) is not None]
        if not formats:
            return index
    raise AssertionError("one format reads them all")
