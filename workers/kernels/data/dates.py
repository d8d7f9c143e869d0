"""Dates in a column of text. As a kernel's input, a date is the number of days since 1970 began in UTC."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)
MOST_DAYS_AHEAD = 365_250
_ISO = "iso"
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])")
# Years of two digits are left out, because they do not say their century.
_FORMATS = (
    _ISO,
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y"),
)
_TIMES_OF_DAY = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def formats_of(texts: Sequence[str]) -> list[str]:
    """The formats that read every one of the texts."""
    return [each for each in _FORMATS if all(days_of(text, each) is not None for text in texts)]


def days_of(text: str, date_format: str) -> float | None:
    """None if the text is not a date in this format."""
    moment = _parse(text, date_format)
    if moment is None:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / _DAY


def date_text(days: float) -> str:
    moment = _EPOCH + timedelta(seconds=round(days * _DAY.total_seconds()))
    return moment.replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")


def _parse(text: str, date_format: str) -> datetime | None:
    if date_format == _ISO:
        with suppress(ValueError):
            if quarter := _QUARTER.fullmatch(text):
                return datetime(int(quarter[1]), 3 * int(quarter[2]) - 2, 1)
            return datetime.fromisoformat(text)
        return None
    for time_of_day in _TIMES_OF_DAY:
        with suppress(ValueError):
            return datetime.strptime(text, date_format + time_of_day)
    return None
