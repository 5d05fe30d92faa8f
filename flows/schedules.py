"""When a source is collected, checked by the Prefect classes that will do the scheduling."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain
from zoneinfo import ZoneInfo, available_timezones

from prefect.schedules import Cron, Interval, Schedule
from prefect.server.schemas.schedules import CronSchedule
from tzlocal import get_localzone_name

from tracker.collection.config import CRON_ADVICE, DEFAULT_EVERY_S, Source
from tracker.errors import TrackerError

_HOUR_S = 3600
_YEAR_S = 366 * 24 * _HOUR_S


def schedule_of(source: Source) -> Schedule:
    if not source.cron:
        return Interval(timedelta(seconds=source.every_s or DEFAULT_EVERY_S))
    zone, problem = local_zone_name(), "Prefect cannot read it"
    with suppress(ValueError):
        schedule = CronSchedule(cron=source.cron, timezone=zone)
        problem = "there is no such day"
        # On a thread of its own, since a notebook's is running an event loop already.
        with ThreadPoolExecutor(1) as thread:
            if thread.submit(asyncio.run, schedule.get_dates(1)).result():
                return Cron(source.cron, timezone=zone)
    raise TrackerError(f"{source.label}: cron = {source.cron!r}: {problem}; {CRON_ADVICE}.")


def local_zone_name() -> str:
    """A named zone whose clocks agree with this machine's. TZ may hold a rule, such as JST-9."""
    named = []
    with suppress(LookupError, ValueError):
        named.append(get_localzone_name())
    # Those under Etc/ never change their offset.
    others = sorted(available_timezones(), key=lambda name: (not name.startswith("Etc/"), name))
    if zone := next(filter(_agrees_for_a_year, chain(filter(None, named), others)), None):
        return zone
    raise TrackerError(
        f"No time zone has the clock of TZ={os.environ.get('TZ', '')}, and Prefect needs one for "
        "`cron`. Set TZ to a name such as Asia/Tokyo."
    )


def _agrees_for_a_year(name: str) -> bool:
    zone, now = ZoneInfo(name), int(time.time())
    return all(
        datetime.fromtimestamp(moment, zone).utcoffset()
        == timedelta(seconds=time.localtime(moment).tm_gmtoff)
        for moment in range(now, now + _YEAR_S, _HOUR_S)
    )
