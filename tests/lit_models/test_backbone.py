import json
import math
import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf

from datamodules import ClassificationDataModule, QnADataModule, SpanCorruptionDataModule, TranslationDataModule
from lit_models import T5MLM, BertClassifier, ModelError, T5QnA, TextModule, Translator
from tests.support import sample_part, trainer, write_csv
from tests.tiny import pieces

IDS = torch.tensor([[5, 17, 99, 42, 1]])
V1_1 = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}


def logits(model):
    extra = {"decoder_input_ids": IDS} if model.config.is_encoder_decoder else {}
    return model.eval()(input_ids=IDS, **extra).logits.detach()


def parameter_count(model):
    return len(list(model.parameters()))


def data_for(module):
    if isinstance(module, BertClassifier):
        return ClassificationDataModule(train="sample:classification", val_fraction=0)
    if isinstance(module, Translator):
        return TranslationDataModule(train="sample:translation", val_fraction=0)
    return QnADataModule(train=sample_part("qna", "train"), val_fraction=0)


def trained_and_reloaded(module):
    """Train 3 steps, checkpoint, save a folder from the checkpoint, and load it with plain transformers."""
    run = trainer(max_steps=3)
    run.fit(module, data_for(module))
    run.save_checkpoint("three.ckpt")
    loaded = TextModule.load_from_checkpoint("three.ckpt")
    loaded.save_pretrained("saved")
    plain = module.model_kind.auto_class.from_pretrained("saved")
    torch.testing.assert_close(logits(loaded.model), logits(module.model), rtol=0, atol=0)
    torch.testing.assert_close(logits(plain), logits(module.model), rtol=0, atol=1e-5)
    return plain


@pytest.mark.parametrize(
    ("module_class", "name", "options", "separate"),
    [
        (T5QnA, "t5", {}, False),
        (T5QnA, "flan", {}, True),
        (T5QnA, "mt5", {}, True),
        (T5QnA, "t5", {"from_scratch": True}, False),
        (T5QnA, "flan", {"from_scratch": True}, True),
        (T5QnA, "t5", {"from_scratch": True, "config_overrides": V1_1}, True),
        (T5QnA, "flan", {"extra_tokens": [f"<mask{n}>" for n in range(9)]}, True),
        (T5QnA, "t5", {"extra_tokens": [f"<mask{n}>" for n in range(9)]}, False),
        (Translator, "mbart25", {}, False),
        (Translator, "mbart50", {"from_scratch": True, "extra_tokens": ["<sep>"]}, False),
        (Translator, "mbart25", {"extra_tokens": ["<sep>"]}, False),
        (Translator, "marian", {}, False),
        (Translator, "marian", {"from_scratch": True}, False),
    ],
)
def test_tying_survives_training_a_checkpoint_and_a_folder(models, module_class, name, options, separate):
    module = module_class(models[name], lr=0.01, **options)
    before = parameter_count(module.model)
    plain = trained_and_reloaded(module)
    assert parameter_count(plain) == parameter_count(module.model) == before
    assert (plain.lm_head.weight is not plain.get_input_embeddings().weight) == separate
    assert json.loads(Path("saved/config.json").read_text())["tie_word_embeddings"] != separate
    assert Path("saved/model.safetensors").stat().st_mode == Path("saved/config.json").stat().st_mode
    assert not isinstance(json.loads(Path("saved/tokenizer_config.json").read_text()).get("extra_special_tokens"), list)
    assert not json.loads(Path("saved/generation_config.json").read_text()).get("_from_model_config")
    assert hf.AutoTokenizer.from_pretrained("saved").get_vocab() == module.tokenizer.get_vocab()


@pytest.mark.parametrize("overrides", [{}, V1_1])
def test_a_t5_from_scratch_starts_from_a_sound_loss(models, overrides):
    hf.T5Config(d_model=512, num_layers=2).to_json_file("architecture.json")
    module = T5MLM("architecture.json", from_scratch=True, tokenizer=models["t5"], config_overrides=overrides)
    data = SpanCorruptionDataModule(val="sample:mlm", max_input_length=32, max_val_examples=8)
    (scores,) = trainer().validate(module, data, verbose=False)
    assert module.model.config.vocab_size == len(module.tokenizer)
    assert scores["eval_loss"] < 2 * math.log(len(module.tokenizer))
    assert scores["eval_specialization_metric"] == pytest.approx(1, abs=0.05)
    assert hasattr(module.model.encoder.block[0].layer[1].DenseReluDense, "wi_0") == bool(overrides)


@pytest.mark.parametrize("name", ["t5", "flan"])
def test_added_tokens_leave_the_old_logits_as_they_were(models, name):
    extra = ["<sep>", *(f"<mask{n}>" for n in range(100))]
    old, new = T5QnA(models[name]), T5QnA(models[name], extra_tokens=extra)
    assert logits(new.model).shape[-1] == len(new.tokenizer) == len(old.tokenizer) + 101
    torch.testing.assert_close(logits(new.model)[..., : old.model.config.vocab_size], logits(old.model))
    new.save_pretrained("saved")
    for module in (new, T5QnA("saved")):
        ids = module.tokenizer(["<extra_id_0> a river<sep> the sea"], return_tensors="pt").input_ids
        assert list(map(module.handler.decode, ids.tolist())) == ["a river<sep> the sea"]


def test_a_classifier_takes_added_tokens(models):
    module = BertClassifier(models["bert"], extra_tokens=["<url>"])
    assert (
        trained_and_reloaded(module).get_input_embeddings().num_embeddings
        == module.tokenizer.convert_tokens_to_ids("<url>") + 1
    )


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("t5", "t5-pieces/spiece.model"),
        ("mbart25", "bart-pieces/sentencepiece.bpe.model"),
        ("mbart50", "bart-pieces/sentencepiece.bpe.model"),
    ],
)
def test_a_bare_sentencepiece_file_of_any_name_is_a_vocabulary(models, name, file):
    own = Translator(models[name]).tokenizer
    shutil.copy(Path(models[name]).parent / file, "mine.model")
    assert (
        Translator(models[name], tokenizer="mine.model").tokenizer("the river")["input_ids"]
        == own("the river")["input_ids"]
    )
    with pytest.raises(ModelError, match="eos_id"):
        _ = Translator(models["t5" if name != "t5" else "mbart25"], tokenizer="mine.model").tokenizer


def test_what_does_not_fit_the_weights_is_refused(models):
    Path("weights").mkdir()
    shutil.copy(Path(models["t5"], "config.json"), "weights")
    for message, module in (
        ("does not fit the model's", T5QnA(models["byt5"], tokenizer=models["t5"])),
        ("trained on another", T5QnA(models["t5"], tokenizer=models["byt5"])),
        ("vocab_size", T5QnA(models["t5"], from_scratch=True, config_overrides={"vocab_size": 50})),
        ("no field 'layers'", T5QnA(models["t5"], config_overrides={"layers": 3})),
        ("from_scratch", T5QnA(models["t5"], config_overrides={"d_ff": 8})),
        ("no place for", T5QnA(models["t5"], config_overrides={"num_layers": 1})),
        ("keep their tying", T5QnA(models["t5"], config_overrides={"tie_word_embeddings": False})),
        ("no activation", T5QnA(models["t5"], from_scratch=True, config_overrides={"feed_forward_proj": "gated_gelu"})),
        ("--model.tokenizer", T5QnA("weights")),
    ):
        with pytest.raises(ModelError, match=message):
            _ = module.tokenizer, module.model


def test_a_trained_head_is_kept_for_its_own_classes_and_not_for_others(models):
    first = BertClassifier(models["bert"], label_names=["z", "a"])
    first.save_pretrained("trained")
    for labels, kept in (("az", True), ("xy", False)):
        write_csv("rows.csv", [("text", "label"), *(("some text", label) for label in labels)])
        module = BertClassifier("trained", lr=0.0)
        trainer(max_steps=1).fit(module, ClassificationDataModule(train="rows.csv", val_fraction=0))
        assert module.label_names == (["z", "a"] if kept else ["x", "y"])
        assert torch.equal(module.model.classifier.weight, first.model.classifier.weight) == kept


@pytest.mark.parametrize(
    ("module_class", "name", "options"),
    [
        (T5QnA, "flan", {}),
        (T5QnA, "flan", {"extra_tokens": [f"<m{n}>" for n in range(9)], "gradient_checkpointing": True}),
        (Translator, "mbart25", {}),
        (BertClassifier, "bert", {}),
        (BertClassifier, "roberta", {}),
        (BertClassifier, "distilbert", {}),
    ],
)
def test_a_merged_lora_model_gives_the_adapters_outputs(models, module_class, name, options):
    module = module_class(models[name], lora_rank=2, lr=0.01, **options)
    plain = trained_and_reloaded(module)
    assert not any("lora" in key for key in plain.state_dict())
    stored = torch.load("three.ckpt", weights_only=True)["state_dict"]
    assert set(stored) >= {key for key, each in module.named_parameters() if each.requires_grad}
    assert not any("base_layer" in key for key in stored)
    assert all(value.any() for key, value in stored.items() if "lora_B" in key)


def test_a_lora_checkpoint_follows_its_base_and_refuses_another(models):
    trained_and_reloaded(T5QnA(models["t5"], lora_rank=2, lr=0.01))
    assert (
        TextModule.load_from_checkpoint(
            "three.ckpt", pretrained=shutil.copytree(models["t5"], "moved")
        ).backbone.lora_rank
        == 2
    )
    with pytest.raises(ModelError, match="has other weights"):
        TextModule.load_from_checkpoint("three.ckpt", pretrained="saved")


@pytest.mark.hub
def test_a_lora_checkpoint_of_t5_small_is_under_a_tenth_of_the_weights_alone():
    module, run = T5QnA(lora_rank=8), trainer(max_steps=1)
    run.fit(module, QnADataModule(train="sample:qna", global_batch_size=1, val_fraction=0))
    run.save_checkpoint("lora.ckpt")
    assert Path("lora.ckpt").stat().st_size < 0.1 * 4 * sum(each.numel() for each in module.parameters())


@pytest.mark.hub
@pytest.mark.slow
def test_flan_t5_keeps_its_own_head():
    module = T5QnA("google/flan-t5-small", optimizer="adafactor")
    plain = trained_and_reloaded(module)
    assert not torch.equal(plain.lm_head.weight, plain.shared.weight)


def test_an_mt5_vocabulary_file_gets_no_second_set_of_sentinels(models):
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    folder = pieces(Path("mt5"), "spiece.model", user_defined_symbols=["▁<extra_id_0>", "▁<extra_id_1>"], **ids)
    assert len(T5MLM(models["t5"], from_scratch=True, tokenizer=folder).tokenizer) == 500
