from pathlib import Path

import pytest
import torch
import transformers as hf

from lit_models import BertClassifier, Tagger
from tests.support import run, task


def test_a_taggers_head_is_not_kept_for_classes_of_the_same_number(models):
    run("fit", *task("tagging", models, trainer__max_steps=1))
    head = hf.AutoModelForTokenClassification.from_pretrained("run/model").classifier.weight
    assert not torch.equal(BertClassifier("run/model", label_names=list("abcdefg")).model.classifier.weight, head)
    assert torch.equal(Tagger("run/model").model.classifier.weight, head)


@pytest.mark.parametrize(("weights", "shares"), [(None, [0.7, 0.3]), ({"B-X": 7}, [0.25, 0.75])])
def test_a_new_head_starts_at_the_shares_of_the_tags_and_a_trained_one_as_it_is(models, weights, shares):
    Path("a.conll").write_text("river O\nriver O\nOslo B-X\n\n" * 4 + "river O\nriver O\n")  # 10.5 and 4.5, smoothed
    Path("b.conll").write_text("river O\nOslo B-X\n")
    options = {"data__val_fraction": 0, "trainer__max_steps": 1, "model__lr": 1e-9, "model__class_weights": weights}
    run("fit", *task("tagging", models, data__train="a.conll", **options))
    run(
        "fit", *task("tagging", models, data__train="b.conll", model__pretrained="run/model", run_dir="next", **options)
    )
    for folder in ("run/model", "next/model"):
        bias = hf.AutoModelForTokenClassification.from_pretrained(folder).classifier.bias
        assert bias.softmax(dim=0).tolist() == pytest.approx(shares, abs=1e-5)
