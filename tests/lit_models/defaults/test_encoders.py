"""The base model and the settings that an encoder task chooses."""

import pytest

import lit_runner
from datamodules import ClassificationDataModule, RegressionDataModule, TaggingDataModule
from lit_models import BertClassifier, Regressor, Tagger
from lit_models.defaults import encoders, language
from lit_models.defaults.base import Choices, TextSample

ENGLISH = ["The parcel has not arrived yet, and nobody answers when I call the shop about it."] * 4
INDONESIAN = ["Paket saya belum sampai, dan tidak ada yang menjawab ketika saya menelepon tokonya."] * 4


@pytest.mark.parametrize(
    ("module", "sample", "can_spell", "expected"),
    [
        (BertClassifier, TextSample(ENGLISH, 77, False, 5000), True, encoders.TOPIC_MODEL),
        (BertClassifier, TextSample(ENGLISH, 77, False, 400), True, encoders.FEW_ROWS_TOPIC_MODEL),
        (BertClassifier, TextSample(ENGLISH, 3, False, 5000), True, encoders.JUDGEMENT_MODEL),
        (BertClassifier, TextSample(ENGLISH, 77, True, 5000), True, encoders.PAIR_MODEL),
        (BertClassifier, TextSample(ENGLISH, 77, False, 5000), False, encoders.MULTILINGUAL_MODEL),
        (Regressor, TextSample(INDONESIAN, 0, True, 5000), True, encoders.MULTILINGUAL_MODEL),
        (Tagger, TextSample(ENGLISH, 9, False, 5000), True, encoders.TAGGING_MODEL),
        (Tagger, TextSample(INDONESIAN, 9, False, 5000), True, encoders.LARGE_MULTILINGUAL_MODEL),
    ],
)
def test_the_base_model_follows_the_text(monkeypatch, module, sample, can_spell, expected):
    monkeypatch.setattr(encoders.Backbone, "tokenizer", None)
    monkeypatch.setattr(language, "can_spell", lambda *_: can_spell)
    choices = Choices({"model.pretrained": None}, ["model.pretrained"])
    module.spec.defaults.choose_base_model(choices, sample)
    assert choices["model.pretrained"] == expected


def choose(base, counts, **model):
    rows = [{"text": f"{label} {n}", "label": label} for label, count in counts.items() for n in range(count)]
    data = {"train": rows, "val_fraction": 0}
    return lit_runner.choose(BertClassifier, ClassificationDataModule, data=data, model={"pretrained": base, **model})


@pytest.mark.parametrize(
    ("base", "pooling"), [("bert+mean", "mean"), ("modernbert+mean", "mean"), ("mpnet+mean", "first"), ("bert", None)]
)
def test_the_pooling_is_the_base_models_where_the_family_can_save_it(models, base, pooling):
    assert choose(models[base], {"a": 4, "b": 4}).model["pooling"] == pooling


def test_few_rows_get_more_epochs_and_many_a_larger_batch(models):
    few = choose(models["bert+mean"], {"a": 8, "b": 8})
    many = choose(models["bert+mean"], {"a": 2500, "b": 2500})
    assert (few.data["global_batch_size"], few.trainer["max_epochs"], few.model["warmup_steps"]) == (16, 40, 4)
    assert (many.data["global_batch_size"], many.trainer["max_epochs"]) == (32, 5)
    assert few.model["lr"] < many.model["lr"]
    assert choose(models["bert"], {"a": 8, "b": 8}).trainer["max_epochs"] == 200


def test_only_uneven_classes_are_weighted(models):
    assert choose(models["bert"], {"a": 30, "b": 5}).model["class_weights"] == "sqrt"
    assert choose(models["bert"], {"a": 30, "b": 20}).model["class_weights"] is None


def test_a_trained_head_is_kept_and_is_the_model_to_beat(models):
    BertClassifier(models["bert"], ["a", "b"], pooling="mean").save_pretrained("trained")
    same = choose("trained", {"a": 4, "b": 4})
    assert (same.model["pooling"], same.model["fit_head"], same.checkpoint["include_start"]) == ("mean", False, True)
    assert choose("trained", {"a": 4, "c": 4}).model["fit_head"]


@pytest.mark.parametrize("option", [{"from_scratch": True}, {"extra_tokens": ["<new>"]}, {"lora_rank": 2}])
def test_embeddings_are_not_frozen_where_they_have_to_learn_or_are_frozen_already(models, option):
    assert not choose(models["bert"], {"a": 4, "b": 4}, **option).model["freeze_embeddings"]


def test_a_regressor_gets_a_fitted_head_and_a_tagger_weights_instead(models):
    model = {"pretrained": models["bert+mean"]}
    tagging = lit_runner.choose(Tagger, TaggingDataModule, data={"train": "sample:tagging"}, model=model)
    regression = lit_runner.choose(Regressor, RegressionDataModule, data={"train": "sample:regression"}, model=model)
    assert not tagging.model["fit_head"] and "pooling" not in tagging.model
    assert tagging.model["class_weights"] == "sqrt"
    assert regression.model["fit_head"] and regression.model["pooling"] == "mean"


def test_dropout_comes_back_after_a_run_that_had_turned_it_off(models):
    BertClassifier(models["bert"], ["a", "b"], dropout=0.0).save_pretrained("trained")
    assert choose("trained", {"a": 4, "b": 4}).model["dropout"] == 0.1
