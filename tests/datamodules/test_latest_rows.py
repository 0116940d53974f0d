import random
from datetime import date, timedelta

import openpyxl
import pytest

from datamodules import DataError, SpanCorruptionDataModule
from tests.datamodules.helpers import texts
from tests.support import refusal, run, task, write_csv

DAYS = [date(2023, 11, 20) + timedelta(days=number) for number in range(100)]


def write_dated(times, path="rows.csv", customers=None):
    rows = [(time, customers[n] if customers else n, f"What is river {n}?", "water") for n, time in enumerate(times)]
    random.Random(0).shuffle(rows)
    return write_csv(path, [("opened", "customer", "question", "answer"), *rows])


def held_out(data):
    return sorted(int(text.split()[-1].rstrip("?")) for text in texts(data, "val"))


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y %I:%M %p", "%d.%m.%Y", "%b %d, %Y", "%Y%m%d", "%d %m %Y", "%d-%b-%y"]
)
def test_the_latest_rows_are_held_out_however_dates_are_written(qna, form):
    write_dated([day.strftime(form) for day in DAYS])
    assert held_out(qna(time_column="opened")) == list(range(80, 100))


def test_a_workbooks_own_dates_are_read(qna):
    book = openpyxl.Workbook()
    for row in [
        ("opened", "question", "answer"),
        *((day, f"What is river {n}?", "water") for n, day in enumerate(DAYS)),
    ]:
        book.active.append(row)
    book.save("rows.xlsx")
    assert held_out(qna(train="rows.xlsx", time_column="opened", val_fraction=0.1)) == list(range(90, 100))


def test_rows_of_one_time_stay_together_and_some_always_train(qna):
    write_dated([2021] * 5 + [2022] * 65 + [2023] * 30)
    assert held_out(qna(time_column="opened")) == list(range(70, 100))
    assert held_out(qna(time_column="opened", val_fraction=0.99)) == list(range(5, 100))


def test_a_group_goes_with_its_last_row(qna):
    customers = [*range(99), 3]
    write_dated(DAYS, customers=customers)
    assert held_out(qna(time_column="opened", group_column="customer")) == [3, *range(81, 100)]


def test_an_order_that_cannot_be_told_is_a_stop_until_it_is_given(qna):
    write_dated([f"{first}/{second}/2024" for first in range(1, 11) for second in range(1, 11)])
    with pytest.raises(DataError, match=r"date_order dmy for the day first, or --data.date_order mdy for the month"):
        qna(time_column="opened")
    assert held_out(qna(time_column="opened", date_order="mdy")) == list(range(80, 100))
    assert {number % 10 for number in held_out(qna(time_column="opened", date_order="dmy"))} == {8, 9}


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["13/01/2024", "01/13/2024"], {}, r"line \d: the time '.*' is not written like '.*' in rows.csv, line \d"),
        (["2024-01-13", "45355"], {}, "is not written like"),
        (["13/01/2024", "14/01/2024"], {"date_order": "mdy"}, "does not fit --data.date_order mdy"),
        (["2024-01-13", ""], {}, r"line \d: the time is empty"),
        (["2024-01-13", "13 January 2024"], {}, "All training rows have the time 2024-01-13"),
        ([2023] * 4 + [2024] * 96, {}, "96 of the 100 training rows have the time 2024, which are too many"),
        (["1", "2"], {"time_column": "closed"}, "there is no column 'closed'.*--data.time_column"),
        (["1", "2"], {"time_column": None, "date_order": "dmy"}, "says how to read --data.time_column"),
    ],
)
def test_a_column_that_cannot_be_used_is_explained(qna, times, options, message):
    write_dated(times)
    with pytest.raises(DataError, match=message):
        qna(**{"time_column": "opened"} | options)


@pytest.mark.parametrize("form", ["%d%m%y", "%d%m%Y", "%d%m%Y.0"])
def test_numbers_that_may_be_dates_are_a_stop_until_their_reading_is_given(qna, form):
    write_dated([day.strftime(form) for day in DAYS])
    with pytest.raises(DataError, match=r"number for plain numbers, or --data.date_order dmy for the day first"):
        qna(time_column="opened")
    assert held_out(qna(time_column="opened", date_order="dmy")) == list(range(80, 100))
    assert 40 in held_out(qna(time_column="opened", date_order="number"))  # The 30th of December.
    write_dated(["0", *(day.strftime(form) for day in DAYS)])
    with pytest.raises(DataError, match="more than one reading"):
        qna(time_column="opened")


@pytest.mark.parametrize("first", [1, 45300, 1709573400])
def test_numbers_that_grow_need_no_option(qna, first):
    write_dated(range(first, first + 100))
    assert held_out(qna(time_column="opened")) == list(range(80, 100))


def test_a_source_is_split_anew_when_another_one_changes(tokenizer):
    def held_out_of_first(last_time):
        for path, times in (("a.csv", range(100)), ("b.csv", range(last_time))):
            write_csv(path, [("when", "text"), *((n, f"The river {n} runs to the sea. " * 5) for n in times)])
        options = {"weights": [1, 1], "time_column": "when", "val_fraction": 0.2, "max_input_length": 32}
        data = SpanCorruptionDataModule(train=["a.csv", "b.csv"], tokenizer=tokenizer, **options)
        return data.entries.of("train")[0].held_out.summary.rows

    assert [held_out_of_first(100), held_out_of_first(150)] == [20, 0]


def test_a_row_without_a_time_can_be_skipped(qna):
    write_dated([*DAYS, "unknown"])
    data = qna(time_column="opened", skip_bad_rows=True)
    assert held_out(data) == list(range(80, 100))
    assert any("skipped 1 bad row" in warning for warning in data.warnings)


def test_inspect_says_from_when_and_a_validation_file_is_refused(models, capsys):
    args = task("qna", models, data__train=write_dated(DAYS), data__time_column="opened")
    run("inspect", *args)
    assert "held out of train: the rows from 2024-02-08 on" in capsys.readouterr().out
    assert "Leave out one of them" in refusal(capsys, "fit", *args, "--data.val=rows.csv")


def test_a_late_repeat_of_a_training_text_counts_as_seen_in_fit_and_afterwards(models, capsys):
    rows = [(day, f"the river {n % 95}", "ab"[n % 2]) for n, day in enumerate(DAYS)]
    path = write_csv("rows.csv", [("opened", "text", "label"), *rows])
    run("fit", *task("classification", models, data__train=path, data__time_column="opened"))
    assert "on the 15 examples that are not in the training data" in capsys.readouterr().out
    run("validate", "--config=run/config.yaml")
    assert "on the 15 examples that are not in the training data" in capsys.readouterr().out
