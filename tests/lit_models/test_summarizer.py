"""ROUGE, and what a summariser reads."""

import pytest

from datamodules import SummarizationDataModule
from lit_models import Summarizer
from tests.lit_models.rouge import NAMES, THEIRS
from tests.support import trainer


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
