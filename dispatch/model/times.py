"""Ages and times, as people type them."""

import re

from dispatch.model.errors import BadInput

DAY_SECONDS = 86400

_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": DAY_SECONDS, "w": 7 * DAY_SECONDS}
_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([A-Za-z]*)")


def age_seconds(age: str, option: str) -> float:
    """An age such as 90min or 4w. A bare number is in days."""
    found = _AGE.fullmatch(age)
    if found and found[2] in ("m", "M"):
        minutes, days = f"{found[1]}min", f"{float(found[1]) * 30:g}d"
        raise BadInput(f'{option} "{age}" may mean minutes or months. Write {minutes} or {days}.')
    if not found or (found[2] or "d") not in _SECONDS_PER_UNIT:
        raise BadInput(f'{option} "{age}" should be an age such as 90min, 12h, 30d or 4w')
    return float(found[1]) * _SECONDS_PER_UNIT[found[2] or "d"]
