"""A pretrained model's head and settings are used, or their loss is announced."""

import json
import os
import shutil
from pathlib import Path

import httpx
import pytest
import torch
import transformers as hf
from huggingface_hub.errors import GatedRepoError
from sklearn.metrics import matthews_corrcoef
from torchmetrics import MeanSquaredError
from torchmetrics.functional import classification as published

from datamodules import ClassificationDataModule, QnADataModule
from lit_models import BertClassifier, ModelError, T5QnA
from lit_models.handlers import endpoint
from lit_models.metrics import Ratio
from lit_models.metrics.classes import ClassScorer
from tests.support import checkpoint, logged, read_jsonl, refusal, run, task, trainer, write_csv

TEXTS = [f"the river {n} and the sea" for n in range(12)]


def trained_classifier(models, **config):
    model = hf.AutoModelForSequenceClassification.from_pretrained(models["bert"], **config)
    torch.nn.init.normal_(model.classifier.weight)
    for part in (model, tokenizer := hf.AutoTokenizer.from_pretrained(models["bert"])):
        part.save_pretrained("trained")
    return model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.softmax(dim=1)


def served(folder, texts):
    return endpoint.predict_fn(endpoint.input_fn(json.dumps({"inputs": texts}), None), endpoint.model_fn(folder))


def test_a_head_without_names_answers_as_it_is(models, capsys):
    shares = trained_classifier(models)
    args = ["--config=classification", "--model.pretrained=trained", "--trainer.precision=32", "--run_dir=run"]
    write_csv("rows.csv", [("text", "label"), *zip(TEXTS, shares.argmax(dim=1).tolist(), strict=True)])
    run("predict", *args, "--data.predict=rows.csv")
    records = read_jsonl("run/predictions.jsonl")
    assert [each["prediction"] for each in records] == [f"LABEL_{index}" for index in shares.argmax(dim=1)]
    assert [each["probability"] for each in records] == pytest.approx(shares.amax(dim=1).tolist(), abs=1e-4)
    run("test", *args, "--data.test=rows.csv")
    assert logged("run", "test_acc") == {0: 1}
    write_csv("named.csv", [("text", "label"), *zip(TEXTS, "ab" * 6, strict=True)])
    assert "--model.label_names" in refusal(capsys, "test", *args, "--data.test=named.csv")
    run("test", *args, "--data.test=named.csv", "--model.label_names=[b,a]")


@pytest.mark.parametrize("config", [None, {"num_labels": 1}, {"problem_type": "multi_label_classification"}], ids=str)
def test_only_fit_builds_a_head(models, capsys, config):
    _ = config and trained_classifier(models, **config)
    base = "trained" if config else models["bert"]
    args = task("classification", models, model__pretrained=base, data__predict="sample:classification")
    assert "would be random" in refusal(capsys, "predict", *args)
    with pytest.raises(ModelError, match="would be random"):
        trainer().predict(BertClassifier(base, ["a", "b"]), ClassificationDataModule(predict="sample:classification"))


def test_a_head_without_names_is_validated_by_the_classes_of_the_training_data(models, caplog):
    trained_classifier(models)
    rows = write_csv("named.csv", [("text", "label"), *zip(TEXTS, "ab" * 6, strict=True)])
    trainer().validate(BertClassifier("trained"), ClassificationDataModule(train=rows, val=rows), verbose=False)
    assert "LABEL_0, LABEL_1 taken for a, b" in caplog.text


@pytest.mark.parametrize(
    ("config", "cause"), [({"id2label": {0: "BAD", 1: "GOOD"}}, "BAD, GOOD"), ({"num_labels": 1}, "another task")]
)
def test_a_head_that_is_reset_is_announced(models, config, cause):
    trained_classifier(models, **config)
    write_csv("rows.csv", [("text", "label"), *zip(TEXTS, ["bad", "good"] * 6, strict=True)])
    run("fit", *task("classification", models, model__pretrained="trained", data__train="rows.csv"))
    assert "The head is new: " in (said := Path("run/run.json").read_text()) and cause in said


def test_inherited_settings_that_forbid_the_targets_are_dropped_and_the_others_named(models, capsys):
    base = shutil.copytree(models["t5"], "base")
    inherited = {"min_length": 56, "no_repeat_ngram_size": 3, "repetition_penalty": 1.2, "bad_words_ids": [[499, 498]]}
    hf.GenerationConfig.from_pretrained(base, **inherited, num_beams=4).save_pretrained(base)
    write_csv("rows.csv", [("question", "answer"), ("Grass?", "green"), ("A drum?", "the the the the the")])
    args = task("qna", models, model__pretrained=base, data__train="rows.csv", data__val="rows.csv")
    run("fit", *args)
    said = capsys.readouterr().err
    assert "forbid targets of this data: min_length 56, no_repeat_ngram_size 3" in said or "size 3, min_length" in said
    assert "are kept: bad_words_ids [[499, 498]], repetition_penalty 1.2" in said and "num_beams 4" in said
    saved = json.loads(Path("run/model/generation_config.json").read_text())
    assert saved.keys() & inherited.keys() == {"repetition_penalty", "bad_words_ids"}
    module = T5QnA(base, max_new_tokens=4)
    trainer().test(module, QnADataModule(test="rows.csv"), ckpt_path="run/checkpoints/best.ckpt", verbose=False)
    assert not module.model.generation_config.min_length and module.model.generation_config.repetition_penalty


def test_spaces_before_punctuation_are_kept_and_a_strict_match_tells_numbers_apart(models):
    base = shutil.copytree(models["t5"], "base")
    hf.AutoTokenizer.from_pretrained(base, clean_up_tokenization_spaces=True).save_pretrained(base)
    write_csv("rows.csv", [("question", "answer"), ("Stage it", "add ."), ("Five?", "5")])
    write_csv("other.csv", [("question", "answer"), ("Stage it", " ADD . "), ("Five?", "-5")])
    options = {"data__train": "rows.csv", "data__val": "rows.csv", "data__test": "other.csv", "model__dropout": 0.0}
    options |= {"trainer__max_epochs": 60, "val_every_n_steps": 60, "model__lr": 0.02, "model__max_new_tokens": 8}
    run("fit", *task("qna", models, model__pretrained=base, **options))
    assert [each["prediction"] for each in read_jsonl("run/test_predictions.jsonl")] == ["add .", "5"]
    assert served("run/model", ["Stage it"]) == {"answer": ["add ."]}
    assert (logged("run", "test_exact_match")[60], logged("run", "test_strict_match")[60]) == (1, 0.5)
    assert not hf.AutoTokenizer.from_pretrained("run/model").clean_up_tokenization_spaces


@pytest.mark.parametrize("name", ["bart", "gpt2"])
def test_whatever_trains_serves_even_where_a_text_spells_the_end(models, name):
    texts = [text + " was </s> <|endoftext|> now" * (n % 3 == 0) for n, text in enumerate(TEXTS)]
    write_csv("rows.csv", [("text", "label"), *zip(texts, "ab" * 6, strict=True)])
    splits = {f"data__{split}": "rows.csv" for split in ("train", "val", "test")}
    run("fit", *task("classification", models, model__pretrained=models[name], **splits))
    for ours, theirs in zip(served("run/model", texts), read_jsonl("run/test_predictions.jsonl"), strict=True):
        assert ours["probabilities"][theirs["prediction"]] == pytest.approx(theirs["probability"], abs=1e-4)


def test_a_model_folders_own_prefix_is_not_passed_over(models, capsys):
    run("fit", *task("qna", models, data__prefix="ask: ", trainer__max_steps=1))
    args = task("qna", models, model__pretrained="run/model", run_dir="other")
    run("validate", *args)
    assert logged("other", "eval_loss")[0] == pytest.approx(logged("run", "eval_loss")[1], abs=1e-5)
    assert "trained with the prefix" not in capsys.readouterr().err
    run("validate", *args, "--data.prefix=tell")
    assert "trained with the prefix 'ask: '" in capsys.readouterr().err


def test_a_model_from_before_special_tokens_were_text_keeps_its_tokens(models):
    """Its checkpoint and its folder have no `special_as_text`."""
    rows = write_csv("rows.csv", [("question", "answer"), ("The <extra_id_0> river?", "sea")])
    run("fit", *task("qna", models, data__train=rows, data__val=rows, trainer__max_steps=1))
    stored, settings = checkpoint("run"), json.loads(Path("run/model/lit_text.json").read_text())
    for part in (stored["lit_text"]["input_format"], stored["QnADataModule"], settings):
        del part["special_as_text"]
    torch.save(stored, "old.ckpt")
    Path("run/model/lit_text.json").write_text(json.dumps(settings))
    for base, path, is_token in (
        (models["t5"], None, False),
        (models["t5"], "old.ckpt", True),
        ("run/model", None, True),
    ):
        module, data = T5QnA(base, max_new_tokens=1), QnADataModule(val=rows)
        trainer().validate(module, data, ckpt_path=path, verbose=False)
        ids = next(iter(data.val_dataloader())).inputs.ids
        assert (module.tokenizer.convert_tokens_to_ids("<extra_id_0>") in ids) == is_token


class WithError(T5QnA):
    def __init__(self, pretrained: str, declared: bool = False, **kwargs):
        super().__init__(pretrained, **kwargs)
        self.eval_metrics["mse"] = MeanSquaredError() if declared else Ratio()

    def score(self, batch, outputs):
        self.eval_metrics["mse"].update(torch.tensor(1.0 + self.global_step), torch.tensor(1))
        return super().score(batch, outputs)


def test_a_monitors_direction_comes_from_the_task_or_the_option(models, capsys):
    args = [f"--model={__name__}.WithError", "--checkpoint.monitor=eval_mse", "--trainer.max_steps=2"]
    args = [*task("qna", models, val_every_n_steps=1), *args]
    assert "--checkpoint.mode" in refusal(capsys, "fit", *args)
    for folder, option, step in (
        ("a", "--checkpoint.mode=min", 1),
        ("b", "--checkpoint.mode=max", 2),
        ("c", "--model.declared=true", 1),
    ):
        run("fit", *args, option, f"--run_dir={folder}")
        assert checkpoint(folder, "best")["global_step"] == step
    assert "the worst eval_exact_match" in refusal(capsys, "fit", *task("qna", models, checkpoint__mode="min"))


@pytest.mark.parametrize("count", [2, 3, 50])
@pytest.mark.filterwarnings("ignore:A single label was found")
def test_class_scores_equal_those_of_torchmetrics_and_scikit_learn(count):
    for seed in range(40):
        predictions, labels = torch.randint(count, (2, 1 + seed % 9), generator=torch.Generator().manual_seed(seed))
        ours = ClassScorer(range(count)).totals(torch.stack([predictions, labels], dim=1).numpy())
        theirs = {
            "acc": float(published.multiclass_accuracy(predictions, labels, count, "micro")),
            "f1": float(published.multiclass_f1_score(predictions, labels, count)),
            "mcc": matthews_corrcoef(labels, predictions),
        }
        assert ours == pytest.approx(theirs, abs=1e-5)


@pytest.mark.slow
def test_the_stated_limit_of_classes_works(models):
    module = BertClassifier(models["bert"], [str(n) for n in range(100_000)])
    write_csv("rows.csv", [("text", "label"), *zip(TEXTS, range(0, 99_999, 8400), strict=True)])
    fitting = trainer(max_epochs=1)
    fitting.fit(module, ClassificationDataModule(train="rows.csv", val="rows.csv"))
    assert -1 <= fitting.callback_metrics["eval_mcc"] <= 1


@pytest.mark.hub
def test_a_hub_model_is_pinned_to_the_commit_that_the_run_records(capsys, monkeypatch):
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    module = T5QnA("google-t5/t5-small", revision="main")
    asked, load = [], hf.AutoModelForSeq2SeqLM.from_pretrained

    def watched(name, **options):
        asked.append((options["revision"], os.environ.get("DISABLE_SAFETENSORS_CONVERSION")))
        return load(name, **options)

    monkeypatch.setattr(hf.AutoModelForSeq2SeqLM, "from_pretrained", watched)
    commit = module.backbone.snapshot(module.model)["commit"]
    assert len(commit) == 40 and asked == [(commit, "1")]


def test_a_gated_model_and_a_revision_of_a_folder_are_named(models, capsys, monkeypatch):
    assert "--model.revision is for a hub model" in refusal(capsys, "fit", *task("qna", models, model__revision="v1"))

    def gated(*_, **__):
        response = httpx.Response(403, request=httpx.Request("GET", "http://127.0.0.1:9"))
        raise OSError("You are trying to access a gated repo.") from GatedRepoError("403", response=response)

    monkeypatch.setattr(hf.AutoConfig, "from_pretrained", gated)
    assert "is gated" in refusal(capsys, "fit", *task("qna", models, model__pretrained="some/model"))
