"""Each tutorial runs from start to end, on tiny models."""

import json
import shutil
from pathlib import Path

import openpyxl
import pytest

from tests.docs.pages import Reader
from tests.support import checkpoint, flags, logged, read_jsonl, record_of, sample_of


@pytest.fixture(autouse=True)
def _tiny_default(models, monkeypatch):
    monkeypatch.setattr("lit_models.defaults.encoders.JUDGEMENT_MODEL", models["bert+mean"])


def rows_of(workbook):
    header, *rows = openpyxl.load_workbook(workbook).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_the_spreadsheet(models, capsys):
    Reader(models, {"fit": flags(folds=2, trainer__max_steps=2)}).follow("tutorials/spreadsheet.md")
    output = capsys.readouterr().out
    assert "tickets.xlsx (Excel, sheet Tickets): input is 'Description', target is 'Team'; header on row 3" in output
    assert "Cross-validated eval_acc: " in output and "on 120 examples. Baseline, always the commonest" in output
    filled = rows_of("filled.xlsx")
    assert list(filled[0])[2:] == ["Description", "Team", "prediction", "probability", "needs_review", "evidence"]
    assert sum(row["Team"] is None and bool(row["prediction"]) for row in filled) == 12
    assert list(rows_of("doubts.xlsx")[0])[4:] == ["label_check", "suggested_label", "label_probability"]
    assert record_of("runs/second")["examples"]["train"] == 120


def test_the_documents(models, capsys):
    from lit_models import ExtractiveQA

    model = ExtractiveQA(models["bert"])
    model.configure_model()
    model.save_pretrained("published")
    published = flags(model__pretrained="published")
    reader = Reader(
        models,
        additions={"predict": published, "fit": [*published, "--trainer.max_steps=2"]},
        replacements={"distilbert/distilbert-base-cased-distilled-squad": "published"},
    )
    reader.follow("tutorials/documents.md")
    assert Path("answers.csv").read_text("utf-8-sig").startswith("input,pair,prediction,start,end,probability\n")
    output = capsys.readouterr().out
    assert "Is there a pension? " in output and "on 36 examples in 12 groups" in output
    ((status, response),) = reader.responses
    assert status == 200 and [list(entry) for entry in response] == [["prediction", "start", "end", "probability"]] * 2


@pytest.mark.report
def test_the_pretraining(models, capsys):
    shutil.copy(sample_of("mlm"), "train.txt")
    Path("valid.txt").write_text(sample_of("summarization").read_text()[:3000])
    small = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2, "num_layers": 2, "num_decoder_layers": 1}
    tiny = flags(
        model__pretrained=models["t5"], model__config_overrides=small, trainer__max_steps=4, checkpoint__every_n_steps=2
    )
    additions = {
        "tokenizer": ["--vocab_size=600"],
        "fit --config recipes": tiny,
        "fit --config qna": flags(trainer__max_steps=1, model__max_new_tokens=2),
    }
    Reader(models, additions).follow("tutorials/pretraining.md")
    assert list(logged("runs/small", "eval_specialization_metric")) == [0, 4]
    measured = json.loads(Path("heads/specialization.json").read_text())
    assert len(measured["models"]) == 2 and len(measured["importance"]) > 0
    assert all(Path(f"heads/specialization{name}.png").exists() for name in ("", "-curve", "-importance"))
    assert "without the position bias" in capsys.readouterr().out
    assert read_jsonl("runs/small-qna/metrics.jsonl")


def test_the_lightning_script(models, capsys):
    reader = Reader(models, additions={})
    reader.follow("tutorials/lightning.md")
    assert checkpoint(".")["global_step"] == 48
    output = capsys.readouterr().out
    assert "step 48, accuracy" in output and "--model.fit_head true" in output
    text = "I was charged twice this month."
    (ours,) = reader.names["best"].predict_texts([text])
    (theirs,) = reader.names["classify"](text)
    assert theirs == {"label": ours["prediction"], "score": pytest.approx(ours["probability"], abs=1e-4)}
    assert Path("chosen/best.ckpt").exists()
