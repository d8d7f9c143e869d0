"""Ages and times, as people type them."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from dispatch.model.errors import BadInput

DAY_SECONDS = 86400

# Seconds since the epoch, a date, a time, an age, or any of the last three as text.
When = float | date | timedelta | str

_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": DAY_SECONDS, "w": 7 * DAY_SECONDS}
_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([A-Za-z]*)")
_DAYS_AGO = {"today": 0, "yesterday": 1}


@dataclass(frozen=True)
class Period:
    """In seconds since the epoch: from `since`, up to but not including `until`. None leaves that end open."""

    since: float | None = None
    until: float | None = None

    @classmethod
    def parse(cls, since: When | None, until: When | None, now: float) -> "Period":
        """A date counts whole at either end. What names no time zone is in this machine's."""
        start = None if since is None else _seconds(since, "since", now, is_end=False)
        end = None if until is None else _seconds(until, "until", now, is_end=True)
        if start is not None and end is not None and start >= end:
            raise BadInput(f"since ({local_time(start)}) must be earlier than until ({local_time(end)})")
        return cls(start, end)

    def __str__(self) -> str:
        ends = {"from": self.since, "until": self.until}
        return " ".join(f"{word} {local_time(end)}" for word, end in ends.items() if end is not None)


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def age_seconds(age: str, option: str) -> float:
    """An age such as 90min or 4w. A bare number is in days."""
    found = _AGE.fullmatch(age)
    if found and found[2] in ("m", "M"):
        minutes, days = f"{found[1]}min", f"{float(found[1]) * 30:g}d"
        raise BadInput(f'{option} "{age}" may mean minutes or months. Write {minutes} or {days}.')
    if not found or (found[2] or "d") not in _SECONDS_PER_UNIT:
        raise BadInput(f'{option} "{age}" should be an age such as 90min, 12h, 30d or 4w')
    return float(found[1]) * _SECONDS_PER_UNIT[found[2] or "d"]


def _seconds(when: When, name: str, now: float, *, is_end: bool) -> float:
    try:
        moment = _read(when.strip(), name, now) if isinstance(when, str) else when
        if isinstance(moment, timedelta):
            seconds = now - moment.total_seconds()
        elif isinstance(moment, datetime):
            seconds = moment.timestamp()
        elif isinstance(moment, date):
            day = moment + timedelta(days=1) if is_end else moment
            seconds = datetime.combine(day, time.min).timestamp()
        else:
            seconds = moment
        # This raises for NaN, and for a time that no calendar has.
        local_time(seconds)
    except (ValueError, OverflowError, OSError):
        raise BadInput(
            f'{name} "{when}" should be a date (2026-03-01, today, yesterday),'
            " a time (09:30, 2026-03-01T09:30, 2026-03-01T09:30Z) or an age (90min, 12h, 7d, 4w)"
        ) from None
    return seconds


def _read(text: str, name: str, now: float) -> date | timedelta:
    today = date.fromtimestamp(now)
    if text.lower() in _DAYS_AGO:
        return today - timedelta(days=_DAYS_AGO[text.lower()])
    if age := _AGE.fullmatch(text):
        if not age[2]:
            raise ValueError("a bare number may be a year, a date or an age")
        return timedelta(seconds=age_seconds(text, name))
    if re.match(r"\d\d?:", text):
        has_short_hour = text[1] == ":"
        return datetime.combine(today, time.fromisoformat(f"0{text}" if has_short_hour else text))
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return date.fromisoformat(text)
    # Python would take any sign for the T, and so read the zone of 2026-03-01+02:00 as a time.
    if not re.match(r"\d{4}-\d\d-\d\d[T ]", text):
        raise ValueError("not a date and a time")
    return datetime.fromisoformat(text)
