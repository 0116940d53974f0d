import pytest

from datamodules import ClassificationDataModule, DataError
from tests.datamodules.sources.reading import read


def test_choosing_among_more_columns_by_position_is_announced():
    assert "'notiz'" in read('[{"frage": "Wer ist das?", "antwort": "Ich", "notiz": "alt"}]')[1].warnings[0]


def test_half_of_a_sentence_pair_is_not_left_out_in_silence():
    account = read("premise,hypothesis,label\nOne.,Two.,a\n", module=ClassificationDataModule, input_column=0)[1]
    assert "--data.pair_column" in account.warnings[0]


def tickets(header, row):
    rows = [row.format(n=n, day=1 + n // 10, team="ab"[n % 2], city="xyz"[n % 3]) for n in range(60)]
    return "\n".join([header, *rows]) + "\n"


@pytest.mark.parametrize("date", ["2026-11-0{day}", "{day}/11/2026", "0{day}.11.26 08:00"])
def test_a_column_of_dates_is_not_taken_for_the_labels(date):
    text = tickets("Ticket,Opened,Description,Team", f"T-{{n}},{date},My parcel {{n}} is late,{{team}}")
    rows, _ = read(text, module=ClassificationDataModule)
    assert rows[1] == ("My parcel 1 is late", "b")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Description,City,Team", "My parcel {n} is late,{city},{team}"),
        ("City,Description,Team", "{city},My parcel {n} is late,{team}"),
    ],
)
def test_two_columns_that_may_be_the_labels_stop_a_new_run(header, row):
    with pytest.raises(DataError, match="the target could be 'City' or 'Team'"):
        read(tickets(header, row), module=ClassificationDataModule)
