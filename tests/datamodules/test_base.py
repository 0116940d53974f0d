import pickle

import pytest
import transformers
from lightning import LightningDataModule

from datamodules import (
    ClassificationDataModule,
    DataError,
    MaskedTextDataModule,
    QnADataModule,
    RegressionDataModule,
    SpanCorruptionDataModule,
    SummarizationDataModule,
    TaggingDataModule,
    TextDataModule,
    TranslationDataModule,
)
from datamodules.state import DataState, PlanState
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
    true = ("cannot spell", "truncated", "also in train", "cedillas", "tokenizer gains", "They are longer than")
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


def public_names(data):
    return {name for name in dir(data) if not name.startswith("_")}


def test_the_base_class_stays_small():
    """A new job goes to an object that the data module holds."""
    names = public_names(TextDataModule()) - public_names(LightningDataModule())
    assert len(names) <= 35, sorted(names)


def test_the_state_has_the_keys_that_its_type_lists(qna):
    state = qna().state_dict()
    of_models_and_mixtures = {"rows_version", "word_splitting", "parts"}
    assert state.keys() == DataState.__annotations__.keys() - of_models_and_mixtures
    assert state["plan"].keys() == PlanState.__annotations__.keys()


@pytest.mark.parametrize(
    ("data_class", "sample", "model", "options"),
    [
        (QnADataModule, "qna", "t5", {}),
        (RegressionDataModule, "regression", "bert", {}),
        (TaggingDataModule, "tagging", "bert", {}),
        (MaskedTextDataModule, "mlm", "bert", {}),
        (SpanCorruptionDataModule, "mlm", "t5", {"max_input_length": 32, "val_fraction": 0.3}),
    ],
)
def test_a_loaded_data_module_can_be_sent_to_a_spawned_process(models, data_class, sample, model, options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(models[model])
    data = data_class(train=f"sample:{sample}", tokenizer=tokenizer, cache_dir="cache", **options)
    data.load("fit")
    expected = next(iter(data.train_dataloader()))
    received = pickle.loads(pickle.dumps(data))
    assert next(iter(received.train_dataloader())).inputs.ids.equal(expected.inputs.ids)
