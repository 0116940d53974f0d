from datamodules import ClassificationDataModule
from tests.datamodules.sources.reading import rows_of, table


def test_a_first_row_that_looks_like_a_header_is_kept_when_it_is_data():
    rows = [("hello", "question"), ("Is it raining in the north?", "question"), ("It is raining here.", "text")]
    assert rows_of(table(rows), module=ClassificationDataModule) == rows


def test_a_word_above_numeric_answers_is_no_header():
    rows = [("Capital of France", "Paris"), ("Two plus two", "4"), ("Year of the moon landing", "1969")]
    assert rows_of(table(rows)) == rows


def test_a_surveys_header_does_not_become_a_class():
    rows = [(f"It was thing {n} ok", str(n % 3)) for n in range(9)]
    assert rows_of(table([("What did you think?", "Rating (1-5)"), *rows]), module=ClassificationDataModule) == rows
