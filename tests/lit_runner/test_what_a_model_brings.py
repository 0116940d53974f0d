"""A pretrained model's head and settings are used, or their loss is announced."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf

from datamodules import QnADataModule
from lit_models import T5QnA
from lit_models.handlers import endpoint
from tests.lit_runner.brought_models import TEXTS
from tests.support import checkpoint, logged, read_jsonl, run, task, trainer, write_csv


def served(folder, texts):
    return endpoint.predict_fn(endpoint.input_fn(json.dumps({"inputs": texts}), None), endpoint.model_fn(folder))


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
