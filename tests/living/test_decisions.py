from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.errors import BadInput
from ocomb.hive import hosts
from ocomb.hive.badges import intersect
from ocomb.hive.contract import Badges, covers
from ocomb.hive.schedule import check_schedule, next_due
from ocomb.queen.weather import after_trouble

PARIS = ZoneInfo("Europe/Paris")


def runs(schedule, start, end):
    moment, end = (datetime.fromisoformat(day).replace(tzinfo=PARIS).timestamp() for day in (start, end))
    while (moment := next_due(schedule, moment, PARIS)) < end:
        yield datetime.fromtimestamp(moment, PARIS).strftime("%d %H:%M %Z")


def test_daylight_saving_gives_neither_a_double_run_nor_silence():
    assert list(runs("30 2 * * *", "2027-03-27", "2027-03-30")) == [
        "27 02:30 CET",
        "28 03:00 CEST",
        "29 02:30 CEST",
    ]
    assert list(runs("30 2 * * *", "2027-10-30", "2027-11-02")) == [
        "30 02:30 CEST",
        "31 02:30 CEST",
        "01 02:30 CET",
    ]
    second_pass = datetime(2027, 10, 31, 2, 10, fold=1, tzinfo=PARIS).timestamp()
    assert next_due("30 2 * * *", second_pass, PARIS) - second_pass > 24 * 3600


@pytest.mark.parametrize("schedule", ["daily", "every 0m", "every 5", "61 * * * *", "0 0 30 2 *"])
def test_what_is_no_schedule_is_refused(schedule):
    with pytest.raises(BadInput, match="is not a schedule"):
        check_schedule(schedule)


def test_the_back_off_doubles_to_fifteen_minutes_and_honours_retry_after():
    veil, now, delays = None, 0, []
    for _ in range(10):
        veil = after_trouble(veil, 429, None, now)
        assert after_trouble(veil, 429, None, now + 1) == veil
        delays.append(veil.until - now)
        now = veil.until
    assert delays == [5, 10, 20, 40, 80, 160, 320, 640, 900, 900]
    assert after_trouble(None, 529, 3600, 0).until == 3600


def some(*choices):
    return st.lists(st.sampled_from(choices), unique=True).map(tuple)


PATHS = (".", "src", "src/a", "srcs", "/opt", "/opt/x")
badges = st.builds(
    Badges,
    read=some(*PATHS),
    write=some(*PATHS[:4]),
    net=some("*", "*.example.org", "a.example.org", "a.example.org:22", "localhost:80"),
    shell=st.booleans(),
    services=some("one", "two"),
    talk=some("*", "ada", "mia"),
)


def allowed(rights):
    return {
        *(("read", path) for path in PATHS for folder in rights.read if covers(folder, path)),
        *(("write", path) for path in PATHS for folder in rights.write if covers(folder, path)),
        *(
            (host, port)
            for host in ("a.example.org", "b.example.org", "example.net", "localhost")
            for port in (22, 80, 443)
            if hosts.allows(rights.net, host, port)
        ),
        *(("talk", bee) for bee in ("ada", "mia", "zoe") if {bee, "*"} & set(rights.talk)),
        *rights.services,
        *["shell"] * rights.shell,
    }


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(badges, badges)
def test_an_intersection_allows_exactly_what_both_do(ours, theirs):
    assert allowed(intersect(ours, theirs)) == allowed(ours) & allowed(theirs)
