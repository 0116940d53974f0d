import pytest

from datamodules import (
    ClassificationDataModule,
    DataError,
    QnADataModule,
    SpanCorruptionDataModule,
    SummarizationDataModule,
    TranslationDataModule,
)
from lit_models import T5MLM, BertClassifier, Summarizer, T5QnA, Translator
from tests.datamodules.helpers import warnings_of


def test_a_module_and_data_that_do_not_go_together_are_refused_at_once(models):
    for module, data in (
        (T5QnA, SpanCorruptionDataModule),
        (T5MLM, ClassificationDataModule),
        (BertClassifier, QnADataModule),
    ):
        with pytest.raises(DataError, match="does not go with"):
            data(train="absent.csv").connect(module("absent"), "fit")


@pytest.mark.real_data
@pytest.mark.hub
@pytest.mark.slow
def test_the_public_data_sets_raise_no_false_warning(real_data):
    ntrex = {"train": real_data / "ntrex_en_ro/newstest2019-src.eng.txt"}
    ntrex["train_target"] = real_data / "ntrex_en_ro/newstest2019-ref.ron.txt"
    true = ("cannot spell", "truncated", "also in train", "cedillas")
    for module, data in (
        (T5QnA(), QnADataModule(train=real_data / "webquestions/trainmodel.json")),
        (T5QnA(), QnADataModule(train=real_data / "xquad_en/xquad.en.json")),
        (Summarizer(), SummarizationDataModule(train=real_data / "scitldr/dev.jsonl")),
        (BertClassifier(), ClassificationDataModule(train=real_data / "banking77/train.csv")),
        (Translator(), TranslationDataModule(**ntrex)),
        (Translator(), TranslationDataModule(train=real_data / "tatoeba_en_ro/ron.txt")),
        (T5MLM(), SpanCorruptionDataModule(train=real_data / "wikitext2_raw/wiki.valid.raw")),
    ):
        assert [each for each in warnings_of(module, data).splitlines() if not any(map(each.__contains__, true))] == []
