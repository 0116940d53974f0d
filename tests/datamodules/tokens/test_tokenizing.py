import pytest

from datamodules.tokens.tokenizing import row_hash
from lit_models import T5QnA
from tests.datamodules.helpers import HEADER, examples
from tests.support import write_csv


def test_truncation_keeps_the_end_token_and_the_whole_reference(qna):
    write_csv("rows.csv", [HEADER, ["river " * 50, "sea " * 50], ["short", "one"]])
    data = qna(max_input_length=8, max_target_length=5, val_fraction=0)
    long = examples(data, "train")[0]
    assert (len(long.input_ids), len(long.target_ids), long.input_ids[-1], long.target_ids[-1]) == (8, 5, 1, 1)
    assert long.references == ["sea " * 50]
    assert sum("1 of 2" in warning and "truncated" in warning for warning in data.warnings) == 2


@pytest.mark.hub
def test_characters_that_t5_cannot_spell_are_reported_and_kept_in_the_reference(qna):
    write_csv("rows.csv", [HEADER, ["Who?", "Ștefan și Țara"], ["What?", "{a<b}"]])
    data = qna(tokenizer=T5QnA().tokenizer, val_fraction=0)
    assert set(data.splits["train"].summary.unknown_chars) == set("ȘȚ{<}")
    assert any("cannot spell" in warning and "Ș" in warning for warning in data.warnings)
    assert [each.references for each in examples(data, "train")] == [["Ștefan și Țara"], ["{a<b}"]]


def test_an_input_is_the_same_whatever_its_case_and_spacing_and_a_pair_has_both_texts():
    assert row_hash("The  River", "rose ") == row_hash("the river", "Rose")
    assert len({row_hash("a b", "c"), row_hash("a", "b c"), row_hash("a b", "d"), row_hash("a b c", None)}) == 4
