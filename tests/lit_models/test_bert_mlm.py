"""Masks, the head on masked positions, and the way from plain text to a base for other tasks."""

import json
from pathlib import Path

import pytest
import torch
import transformers as hf

from datamodules import MaskedTextDataModule
from lit_models import BertMLM
from tests.support import ROOT, logged, read_jsonl, refusal, run, task, trainer


def test_the_head_runs_only_on_the_masked_positions(models):
    module, rows = BertMLM(models["bert"]), []
    module.model.cls.predictions.transform.register_forward_hook(lambda _, given, __: rows.append(len(given[0])))
    data = MaskedTextDataModule(train="sample:mlm", val_fraction=0, global_batch_size=100)
    trainer(max_steps=1).fit(module, data)
    assert rows == [data.train_dataloader().batches(0, 0)[0].step_targets]


def test_from_plain_text_to_a_base_for_every_encoder_task(models, capsys, caplog):
    run("tokenizer", "sample:mlm", "--family=bert", "--vocab_size=400", "--out=pieces")
    scratch = {"model__pretrained": ROOT / "configs/architectures/bert-small.json", "model__from_scratch": True}
    scratch |= {"model__tokenizer": "pieces", "model__config_overrides": {"hidden_size": 32, "num_hidden_layers": 1}}
    run("fit", *task("bert-mlm", models, data__whole_words=True, **scratch))
    losses = list(logged("run", "eval_loss").values())
    assert losses[-1] < losses[0] - 0.3

    Path("texts.txt").write_text("The [MASK] meets the [MASK].\nThe <mask> rose.\n")
    run("predict", "--config=run/config.yaml", "--data.predict=texts.txt")
    assert "1 input(s) have no [MASK]" in caplog.text + capsys.readouterr().err
    filled, without = read_jsonl("run/predictions.jsonl")
    theirs = [each[0] for each in hf.pipeline("fill-mask", "run/model")(filled["input"])]
    assert (filled["prediction"], without["prediction"]) == ([each["token_str"] for each in theirs], [])
    assert filled["probabilities"] == pytest.approx([each["score"] for each in theirs], abs=1e-5)

    table = hf.AutoModel.from_pretrained("run/model").get_input_embeddings().weight
    for name in ("classification", "regression", "multi-label", "tagging"):
        run(
            "fit", *task(name, models, run_dir=name, model__pretrained="run/model", model__lr=0.0, trainer__max_steps=1)
        )
        assert torch.equal(hf.AutoModel.from_pretrained(f"{name}/model").get_input_embeddings().weight, table)
        assert not [each for each in json.loads(Path(name, "run.json").read_text())["warnings"] if "head" in each]


def test_a_model_without_the_head_does_not_answer_and_t5_is_sent_to_its_own_task(models, capsys):
    assert "no head for masked-LM" in refusal(capsys, "predict", *task("bert-mlm", models, data__predict="sample:mlm"))
    assert "--config mlm" in refusal(capsys, "fit", *task("bert-mlm", models, model__pretrained=models["t5"]))


def test_it_takes_a_transformers_collators_batches(models):
    module = BertMLM(models["bert"])
    collate = hf.DataCollatorForLanguageModeling(module.tokenizer, mlm_probability=0.5)
    batch = collate([module.tokenizer("the river " * n) for n in range(1, 6)])
    (scores,) = trainer().validate(module, torch.utils.data.DataLoader([batch], None), verbose=False)
    assert scores["eval_loss"] == pytest.approx(module.model.eval()(**batch).loss.item(), abs=1e-5)
