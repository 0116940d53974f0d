"""Measuring a model's heads from the command line."""

import json
from pathlib import Path

import pytest
import transformers as hf

from lit_models import specialization_metric
from tests.support import refusal, run


@pytest.mark.report
def test_the_specialization_command_gives_the_functions_value(models, capsys):
    texts = ["The river rose overnight.", "A ferry is the simplest way over a river."]
    Path("text.txt").write_text("\n\n".join(texts))
    run("specialization", models["flan"], "--text", "text.txt", "--out", "heads")
    inputs = hf.AutoTokenizer.from_pretrained(models["flan"])(texts, padding=True, return_tensors="pt")
    expected = specialization_metric(hf.AutoModelForSeq2SeqLM.from_pretrained(models["flan"]), **inputs).mean().item()
    assert float(capsys.readouterr().out.split()[1].rstrip(",")) == pytest.approx(expected, abs=1e-5)
    assert len(json.loads(Path("heads/specialization.json").read_text())["by_head"]) == 4
    assert Path("heads/specialization.png").stat().st_size > 10_000
    assert "T5" in refusal(capsys, "specialization", models["mbart25"], "--text", "text.txt")


def test_specialization_does_not_replace_its_text(models, capsys):
    Path("specialization.json").write_text('["the river rose"]')
    assert "is also the input" in refusal(capsys, "specialization", models["t5"], "--text=specialization.json")
