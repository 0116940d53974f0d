import math
from datetime import UTC, datetime

import pytest

from datamodules.sources.cells import BadRowError
from datamodules.sources.times import READINGS, parse_time


def readings(text):
    time = parse_time(text)
    return {name: getattr(time, name) for name in READINGS if not math.isnan(getattr(time, name))}


def seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-04", (2024, 3, 4)),
        (" 2024/3/4 ", (2024, 3, 4)),
        ("2024年3月4日", (2024, 3, 4)),
        ("2024-03-04 17:30:00", (2024, 3, 4, 17, 30)),
        ("2024-03-04T17:30:00.000Z", (2024, 3, 4, 17, 30)),
        ("2024-03-04T17:30:00+02:00", (2024, 3, 4, 15, 30)),
        ("4 March 2024", (2024, 3, 4)),
        ("Mon Mar 04 2024 17:30:00 GMT+0200", (2024, 3, 4, 15, 30)),
        ("March 4th, 2024 5:30 PM", (2024, 3, 4, 17, 30)),
        ("Mon, 04 Mar 2024 17:30:00 -0500", (2024, 3, 4, 22, 30)),
        ("Mon Mar 04 17:30:00 +0000 2024", (2024, 3, 4, 17, 30)),
        ("March 2024", (2024, 3, 1)),
        ("2024-03", (2024, 3, 1)),
        ("03/2024", (2024, 3, 1)),
        ("03.2024", (2024, 3, 1)),
    ],
)
def test_a_date_that_has_one_reading_has_it_in_every_order(text, expected):
    assert [readings(text)[order] for order in ("dmy", "mdy", "ymd")] == [seconds(*expected)] * 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("03/04/2024", {"dmy": seconds(2024, 4, 3), "mdy": seconds(2024, 3, 4)}),
        ("31.12.1999 23:15", {"dmy": seconds(1999, 12, 31, 23, 15)}),
        ("3/15/24 1:05 PM", {"mdy": seconds(2024, 3, 15, 13, 5)}),
        ("15/03/24", {"dmy": seconds(2024, 3, 15), "ymd": seconds(2015, 3, 24)}),
        ("15-03-98", {"dmy": seconds(1998, 3, 15)}),
        ("31012024", {"dmy": seconds(2024, 1, 31), "number": 31012024}),
        ("20240131", {"ymd": seconds(2024, 1, 31), "number": 20240131}),
        ("03 04 2024", {"dmy": seconds(2024, 4, 3), "mdy": seconds(2024, 3, 4)}),
        ("05-Mar-70", {"dmy": seconds(1970, 3, 5), "mdy": seconds(1970, 3, 5)}),
        ("1709573400", {"number": 1709573400}),
        ("45355.5", {"number": 45355.5}),
    ],
)
def test_numbers_have_the_readings_that_fit(text, expected):
    assert readings(text) == expected


@pytest.mark.parametrize(
    "text",
    ["", "soon", "1,234", "T-1001", "March 4", "17:30", "31/31/2024", "2024-02-30", "4 März 2024", "9" * 30 + "h"],
)
def test_what_is_no_date_with_a_year_is_a_bad_row(text):
    with pytest.raises(BadRowError, match="the time"):
        parse_time(text)


def test_the_name_of_a_zone_means_the_same_on_any_machine(monkeypatch):
    monkeypatch.setattr("time.tzname", ("EST", "EDT"))
    time = parse_time("March 5, 2024 17:30 EST")
    assert time.dmy == seconds(2024, 3, 5, 17, 30)
    monkeypatch.undo()
    assert parse_time("March 5, 2024 17:30 PST").dmy == time.dmy  # dateutil alone warns of a name that is not local.
