"""ROUGE, and what a summariser reads."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from datamodules import SummarizationDataModule
from lit_models import Summarizer
from lit_models.metrics.rouge import rouge_scores
from tests.support import trainer

NAMES = {"rouge_l": "rougeL", "rouge1": "rouge1", "rouge2": "rouge2"}
THEIRS = RougeScorer(NAMES.values(), use_stemmer=True)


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


def test_the_scores_are_the_means_over_documents_of_sentences_and_t5_gets_its_prefix(models):
    module = Summarizer(models["flan"], max_new_tokens=8)
    rows = [{"source": ["The river rose.", f"It was day {n}."], "target": ["a", "b"]} for n in range(5)]
    data = SummarizationDataModule(predict=rows)
    records = [record for batch in trainer().predict(module, data) for record in batch]
    assert (records[0]["input"], data.prefix) == ("The river rose. It was day 0.", "summarize: ")
    for n, (row, record) in enumerate(zip(rows, records, strict=True)):
        row["target"] = ["the sea", record["prediction"] + " and more" * n]
    (scores,) = trainer().test(module, SummarizationDataModule(test=rows), verbose=False)
    each = [THEIRS.score_multi(row["target"], record["prediction"]) for row, record in zip(rows, records, strict=True)]
    for ours, name in NAMES.items():
        assert scores[f"test_{ours}"] == pytest.approx(sum(found[name].fmeasure for found in each) / 5)
    assert 0 < scores["test_rouge_l"] < 1
