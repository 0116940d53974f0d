import pytest

from datamodules import DataError
from datamodules.sources.text import MAX_CELL
from tests.datamodules.sources.layouts import text_rows
from tests.datamodules.sources.reading import read, rows_of


@pytest.mark.slow
def test_a_cell_may_reach_the_limit_and_not_pass_it():
    assert len(rows_of(f'question,answer\n"{"x" * MAX_CELL}",a\n')[0][0]) == MAX_CELL
    with pytest.raises(DataError, match=r"line 2.*16 million"):
        read(f"question,answer\n{'x' * (MAX_CELL + 1)},a\n")


def test_a_list_of_words_is_not_taken_for_sentences():
    with pytest.raises(DataError, match="a list of words or numbers"):
        text_rows.read([{"input": ["To", "Oslo"], "target": ["O", "B-LOC"]}])
