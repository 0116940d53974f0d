import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_models.metrics.rouge import rouge_scores
from tests.lit_models.rouge import NAMES, THEIRS


@pytest.mark.parametrize(
    ("prediction", "references"),
    [
        ("The rivers were rising, 3.5 m!", ["the river rises", "m 5 3 rising were rivers the"]),
        ("A naïve β-VAE at the café", ["Naïve β VAEs in cafés"]),
        ("Beyonce sang in Sao Paulo", ["Beyoncé and the band sang in São Paulo"]),
        ("", ["nothing"]),
    ],
)
def test_rouge_equals_rouge_scores_with_stemming_and_the_best_reference(prediction, references):
    expected = THEIRS.score_multi(references, prediction)
    assert rouge_scores(prediction, references) == {ours: expected[name].fmeasure for ours, name in NAMES.items()}


@pytest.mark.parametrize(
    ("prediction", "reference"),
    [("Река поднялась ночью", "река поднялась утром"), ("河水涨", "河水落。"), ("नदी रात बढ़ी", "नदी रात घटी")],
)
def test_other_scripts_have_words(prediction, reference):
    assert rouge_scores(prediction, [reference]) == pytest.approx({"rouge_l": 2 / 3, "rouge1": 2 / 3, "rouge2": 1 / 2})


@pytest.mark.parametrize(
    ("prediction", "reference", "expected"),
    [
        ("bán cá", "bàn cờ", 0),
        ("schön", "schän", 0),
        ("tôi đi học", "tôi đi làm", 2 / 3),
        (unicodedata.normalize("NFD", "bàn cờ"), "bàn cờ", 1),
    ],
)
def test_accents_tell_the_words_of_other_languages_apart(prediction, reference, expected):
    scores = rouge_scores(prediction, [reference])
    assert (scores["rouge_l"], scores["rouge1"]) == pytest.approx((expected, expected))


@settings(deadline=None, derandomize=True, database=None)
@given(*[st.lists(st.sampled_from(["the", "river", "rivers", "rose", "a", "7"]), max_size=80).map(" ".join)] * 2)
def test_rouge_l_equals_the_librarys_table(prediction, reference):
    assert rouge_scores(prediction, [reference])["rouge_l"] == THEIRS.score(reference, prediction)["rougeL"].fmeasure
