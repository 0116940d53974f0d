"""ROUGE, and what a summariser reads."""

import pytest
from rouge_score.rouge_scorer import RougeScorer

from datamodules import SummarizationDataModule
from lit_models import Summarizer
from lit_models.metrics.rouge import NAMES, rouge_scores
from tests.support import trainer

THEIRS = RougeScorer(NAMES.values(), use_stemmer=True)


@pytest.mark.parametrize(
    ("prediction", "references"),
    [
        ("The rivers were rising, 3.5 m!", ["the river rises", "m 5 3 rising were rivers the"]),
        ("A naïve β-VAE at the café", ["Naïve β VAEs in cafés"]),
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
