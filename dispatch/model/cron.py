"""When a schedule ticks. Times are seconds since the epoch."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from dispatch.model.errors import BadInput, closest_name

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FORM = 'It has five fields: minute, hour, day of the month, month and day of the week, as in "0 2 * * *".'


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
        # With seconds, the library would drop or repeat a fixed hour when the clocks change.
        if len(fields) == 6 and fields[2] != "*":
            raise BadInput(
                f"{expression!r} has six fields. {_FORM} Seconds may come first only if the hour is *."
            )
        try:
            cron.after(now)
        except CronSimError as error:
            raise BadInput(f"{expression!r} is no cron expression: {str(error).lower()}. {_FORM}") from None
        except StopIteration:
            raise BadInput(f"{expression!r} names a day that never comes") from None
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


def _check_timezone(name: str) -> None:
    # "localtime" would mean another zone on each node.
    known = available_timezones() - {"localtime"}
    if name in known:
        return
    nearest = closest_name(name.title(), known) if "/" in name else None
    advice = f'Did you mean "{nearest}"?' if nearest else "Give one such as Europe/Paris or UTC."
    raise BadInput(f"unknown time zone {name!r}. {advice}")
