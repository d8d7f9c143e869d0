import re
import time
from datetime import UTC, date, datetime, timedelta

import pytest

from dispatch import BadInput
from dispatch.model.times import Period

HOUR = 3600


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


# In Berlin it is the 30th already. The 29th had 23 hours there, as summer time began.
NOW = utc(2026, 3, 29, 22, 30)


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("when", "seconds"),
    [
        ("90min", NOW - 1.5 * HOUR),
        ("2w", NOW - 14 * 24 * HOUR),
        (timedelta(hours=1), NOW - HOUR),
        ("today", utc(2026, 3, 29, 22)),
        ("0:15", utc(2026, 3, 29, 22, 15)),
        ("2026-01-05", utc(2026, 1, 4, 23)),
        ("2026-01-05 09:30", utc(2026, 1, 5, 8, 30)),
        ("2026-01-05T09:30Z", utc(2026, 1, 5, 9, 30)),
        ("2026-01-05T09:30-05:00", utc(2026, 1, 5, 14, 30)),
        (datetime(2026, 1, 5, 9, 30), utc(2026, 1, 5, 8, 30)),
        (NOW, NOW),
    ],
)
def test_a_moment_is_in_the_local_zone_unless_it_names_one(in_berlin, when, seconds):
    assert Period.parse(when, None, NOW) == Period(seconds, None)


@pytest.mark.parametrize("day", ["yesterday", "2026-03-29", date(2026, 3, 29)])
def test_a_date_counts_whole_at_either_end(in_berlin, day):
    period = Period.parse(day, day, NOW)
    assert period.until - period.since == 23 * HOUR
    assert str(period) == "from 2026-03-29 00:00:00 CET until 2026-03-30 00:00:00 CEST"


@pytest.mark.parametrize(
    "when",
    [
        "",
        "7",
        "2026",
        "6m",
        "3y",
        "1/2/2026",
        "2026-02-30",
        "2026-03-01+02:00",
        "25:00",
        "999999999w",
        float("nan"),
    ],
)
def test_what_is_no_moment_or_could_be_several_is_refused(when):
    with pytest.raises(BadInput, match=re.escape(f'since "{when}"')):
        Period.parse(when, None, NOW)


def test_a_period_that_ends_before_it_begins_is_refused():
    with pytest.raises(BadInput, match="must be earlier"):
        Period.parse("1d", "7d", NOW)


def test_runs_are_found_by_workflow_and_by_when_they_were_submitted(any_board):
    def submit(name):
        return any_board.submit({"workflow_id": name, "stages": [{"id": "review", "type": "human_gate"}]})

    def found(**filters):
        return [run.run_id for run in any_board.runs(**filters)]

    first, second, third = submit("nightly"), submit("nightly-2"), submit("nightly")
    middle = second.summary().created_at
    assert found(workflow="nightly", since="1h") == [third.id, first.id]
    assert (found(since=middle), found(until=middle)) == ([third.id, second.id], [first.id])
    assert found(until="1h") == found(workflow="night\0") == []
