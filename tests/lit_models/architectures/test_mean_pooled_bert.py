"""A BERT that pools by the mean gives the same answers packed, padded, and as plain transformers loads it."""

import json
from pathlib import Path

import pytest
import torch
import transformers as hf

import lit_runner
from lit_models import BertClassifier, BertMLM, ModelError, Regressor, Tagger
from tests.support import close_to, left_open, read_jsonl, run

TEXTS = ["Where is my parcel?", "I was charged twice for one coffee, and nobody has answered. " * 3, "Hi"]


@pytest.fixture
def module(models):
    torch.manual_seed(0)
    module = BertClassifier(models["bert"], ["a", "b", "c"], pooling="mean").eval()
    module.model.classifier.weight.data.normal_()
    return module


def padded(module):
    return module.tokenizer(TEXTS, padding=True, return_tensors="pt")


@torch.no_grad()
def test_packed_and_padded_rows_give_the_head_the_mean_of_their_tokens(module, models):
    inputs = padded(module)
    states = hf.AutoModel.from_pretrained(models["bert"])(**inputs).last_hidden_state
    means = torch.stack([row[mask.bool()].mean(0) for row, mask in zip(states, inputs["attention_mask"], strict=True)])
    expected = module.model.classifier(torch.nn.functional.layer_norm(means, means.shape[1:], eps=1e-12))
    torch.testing.assert_close(module(**inputs).logits, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(module(module.as_batch(inputs)), expected, atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float16, 0.05)])
def test_plain_transformers_gives_the_same_logits(module, dtype, tolerance):
    module.model.save_pretrained("model")
    stock = hf.AutoModelForSequenceClassification.from_pretrained("model", dtype=dtype)
    assert type(stock) is hf.BertForSequenceClassification
    ours = module(**padded(module)).logits
    assert ours.abs().max() > 3
    torch.testing.assert_close(stock(**padded(module)).logits.float(), ours, atol=tolerance, rtol=0)


def test_loading_the_folder_takes_the_layer_out_bit_for_bit(module):
    module.save_pretrained("model")
    torch.testing.assert_close(BertClassifier("model").state_dict(), module.state_dict(), atol=0, rtol=0)
    body = module.model.bert.encoder.state_dict()
    for other in (Tagger("model", ["O", "B-X"]), Regressor("model", pooling="first"), BertMLM("model")):
        torch.testing.assert_close(other.model.bert.encoder.state_dict(), body, atol=0, rtol=0)


def test_another_pooling_does_not_keep_the_head(module):
    module.save_pretrained("model")
    assert BertClassifier("model", pooling="mean").predict_texts(TEXTS)
    with pytest.raises(ModelError, match="no head that is trained"):
        BertClassifier("model", ["a", "b", "c"], pooling="first").predict_texts(TEXTS)


def test_a_layer_that_another_program_has_trained_is_not_dropped(module):
    module.save_pretrained("model")
    stock = hf.AutoModelForSequenceClassification.from_pretrained("model")
    stock.bert.encoder.layer[-1].attention.self.query.weight.data += 1e-3
    stock.save_pretrained("model")
    with pytest.raises(ModelError, match="trained by another program"):
        BertClassifier("model").predict_texts(TEXTS)


def test_the_mean_is_refused_where_it_could_not_be_saved(models):
    with pytest.raises(ModelError, match="mean is for BERT and ModernBERT"):
        BertClassifier(models["mpnet"], pooling="mean").needs()
    with pytest.raises(ModelError, match="pools nothing"):
        Tagger(models["bert"], pooling="mean")


def test_modernbert_uses_its_own_field(models):
    BertClassifier(models["modernbert"], ["a", "b"], pooling="mean").save_pretrained("model")
    config = json.loads(Path("model/config.json").read_text())
    base_config = json.loads(Path(models["modernbert"], "config.json").read_text())
    assert (config["classifier_pooling"], config["num_hidden_layers"]) == ("mean", base_config["num_hidden_layers"])


@pytest.mark.parametrize("extra", [[], ["--model.lora_rank=2"]])
def test_a_runs_folder_and_its_onnx_export_answer_as_predict_does(models, extra):
    run("fit", *left_open("classification", models, trainer__max_steps=3), *extra)
    Path("new.txt").write_text("\n".join(text.strip() for text in TEXTS))
    run("predict", "--config=run/config.yaml", "--data.predict=new.txt")
    run("export", "run", "onnx", "--format=onnx")
    expected = read_jsonl("run/predictions.jsonl")
    for folder in ("run/model", "onnx"):
        assert lit_runner.load(folder).predict([record["input"] for record in expected]) == close_to(expected)
    assert "Fine-tune this folder only with lit-text" in Path("run/model/README.md").read_text()
    assert "Fine-tune this folder" not in Path("onnx/README.md").read_text()
    layers = json.loads(Path(models["bert"], "config.json").read_text())["num_hidden_layers"]
    graph = Path("onnx/model.onnx").read_bytes()
    assert f"layer.{layers - 1}".encode() in graph
    assert f"layer.{layers}".encode() not in graph
