import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tracker.collection.config import Source
from tracker.errors import TrackerError


@pytest.fixture
def schedule_in():
    from tracker.flows.schedules import schedule_of

    def schedule_in(zone, cron="0 3 * * *"):
        patch.setenv("TZ", zone)
        time.tzset()
        return schedule_of(Source(path="results", cron=cron))

    with pytest.MonkeyPatch.context() as patch:
        yield schedule_in
    time.tzset()


@pytest.mark.parametrize(
    ("rule", "winter_h", "summer_h"),
    [("JST-9", 9, 9), ("IST-5:30", 5.5, 5.5), ("CET-1CEST,M3.5.0,M10.5.0/3", 1, 2)],
)
def test_a_rule_in_tz_becomes_a_zone_with_its_clock(schedule_in, rule, winter_h, summer_h):
    zone, year = ZoneInfo(schedule_in(rule).timezone), datetime.now().year + 1
    offsets = [zone.utcoffset(datetime(year, month, 15)).total_seconds() for month in (1, 7)]
    assert offsets == [winter_h * 3600, summer_h * 3600]


def test_a_clock_that_no_zone_has_is_refused(schedule_in):
    with pytest.raises(TrackerError, match=r"TZ=ODD-1:07.*Set TZ"):
        schedule_in("ODD-1:07")


@pytest.mark.parametrize(
    ("cron", "problem"), [("0 0 15W * *", "cannot read"), ("0 0 31 2 *", "no such day")]
)
def test_a_schedule_that_would_never_run_is_refused(schedule_in, cron, problem):
    with pytest.raises(TrackerError, match=problem):
        schedule_in("UTC", cron)


def test_a_rare_day_is_accepted(schedule_in):
    assert schedule_in("UTC", "0 0 29 2 *").cron == "0 0 29 2 *"
