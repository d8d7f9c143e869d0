"""When a schedule ticks. Times are seconds since the epoch."""

import math
import re
from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from dispatch.model.errors import BadInput, closest_name

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = 'It has five fields: minute, hour, day of the month, month and day of the week, as in "0 2 * * *".'
# Each field's unit, and how many of them there are before the count begins again.
_UNITS = (("seconds", 60), ("minutes", 60), ("hours", 24), ("days", 31), ("months", 12), ("days", 7))
# "localtime" would mean another zone on each node. EST and MST have no summer time, unlike the places that say so.
_MISLEADING_ZONES = {"localtime", "Factory", "EST", "MST"}


@dataclass(frozen=True)
class Cron:
    expression: str
    timezone: str

    @classmethod
    def parse(cls, expression: str, timezone: str, now: float) -> "Cron":
        """Raises BadInput."""
        _check_timezone(timezone)
        fields = _SHORTHANDS.get(expression.strip().lower(), expression).split()
        cron = cls(" ".join(fields), timezone)
        # Otherwise one star too many would turn "0 2 * * *" into every hour.
        if len(fields) == 6 and not (fields[0].startswith("*") and fields[1:3] == ["*", "*"]):
            raise BadInput(
                f"{expression!r} has six fields. {_FORM}"
                ' Seconds may come first only to tick all through each minute, as in "*/10 * * * * *".'
            )
        try:
            cron.after(now)
        except CronSimError as error:
            raise BadInput(f"{expression!r} is no cron expression: {str(error).lower()}. {_FORM}") from None
        except StopIteration:
            raise BadInput(f"{expression!r} names a day that never comes") from None
        _check_steps(expression, fields)
        return cron

    @property
    def meaning(self) -> str:
        return CronSim(self.expression, datetime.now()).explain()

    def after(self, moment: float) -> float:
        """The first tick that is later."""
        ticks = CronSim(self.expression, datetime.fromtimestamp(math.floor(moment), ZoneInfo(self.timezone)))
        # In the second pass of a repeated hour, the library begins with the ticks of the first pass.
        return next(tick.timestamp() for tick in ticks if tick.timestamp() > moment)

    def last_until(self, moment: float, first: float) -> float:
        """The last tick that is no later. `first` is some tick that is no later either."""
        # Ticks fall on whole seconds, so this is the first second from which the next tick is past the moment.
        seconds = range(int(first), int(moment) + 1)
        return seconds[bisect_right(seconds, moment, key=self.after)]

    def spell(self, moment: float) -> str:
        return f"{datetime.fromtimestamp(moment, ZoneInfo(self.timezone)):%Y-%m-%d %H:%M:%S %Z}"


def _check_steps(expression: str, fields: list[str]) -> None:
    """Cron takes */90 as every hour, although it reads as every 90 minutes."""
    for field, (unit, most) in zip(fields, _UNITS[-len(fields) :], strict=True):
        for step in re.findall(r"/(\d+)", field):
            if int(step) > most:
                raise BadInput(
                    f"{expression!r} would not tick every {step} {unit}:"
                    f" cron counts only up to {most}, and then begins again"
                )


def _check_timezone(name: str) -> None:
    known = available_timezones() - _MISLEADING_ZONES
    if name in known:
        return
    written = name.strip().replace(" ", "_").lower()
    alike = [zone for zone in known if written in (zone.lower(), zone.lower().rpartition("/")[2])]
    nearest = min(sorted(alike), key=len, default=None)
    if nearest is None and "/" in name:
        nearest = closest_name(name.title(), known)
    # These have the sign the other way round: Etc/GMT+2 is two hours behind.
    is_helpful = nearest and not nearest.startswith("Etc/GMT")
    advice = f'Did you mean "{nearest}"?' if is_helpful else "Give one such as Europe/Paris or UTC."
    raise BadInput(f"unknown time zone {name!r}. {advice}")
