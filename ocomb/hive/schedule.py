"""When a schedule is next due: a cron line in local time, or an interval such as "every 30m"."""

import os
import re
from datetime import UTC, datetime, tzinfo
from pathlib import Path

from ocomb.errors import BadInput
from ocomb.hive.contract import in_seconds

_HINT = 'write a cron line such as "0 7 * * 1-5", or an interval such as "every 30m"'


def check_schedule(schedule: str) -> None:
    next_due(schedule, datetime.now().timestamp(), UTC)


def next_due(schedule: str, after: float, zone: tzinfo) -> float:
    """As in Debian's cron, a time that daylight saving skips or repeats is due once."""
    if interval := re.fullmatch(r"every ([1-9]\d{0,5}[smhd])", schedule.strip()):
        return after + in_seconds(interval[1])
    from cronsim import CronSim, CronSimError

    try:
        times = CronSim(schedule, datetime.fromtimestamp(after, zone))
        return next(due for time in times if (due := time.timestamp()) > after)
    except (CronSimError, StopIteration) as error:
        raise BadInput(
            f"{schedule!r} is not a schedule: {str(error).lower() or 'it never comes'}", _HINT
        ) from None


def local_zone() -> tzinfo:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    name = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    try:
        if not name.startswith("/"):
            return ZoneInfo(name)
        with Path(name).open("rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError, ZoneInfoNotFoundError):
        return datetime.now().astimezone().tzinfo or UTC
