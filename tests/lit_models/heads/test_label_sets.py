import pytest
import transformers as hf

from tests.support import refusal, run, sample_part, task, write_csv


def test_a_classifiers_head_is_not_taken_for_a_set_of_labels(models, capsys):
    run("fit", *task("classification", models, trainer__max_steps=1))
    args = task("multi-label", models, model__pretrained="run/model", run_dir="other")
    assert "no head that is trained" in refusal(
        capsys, "test", *args, f"--data.test={sample_part('multi-label', 'val')}"
    )


def test_a_new_head_starts_at_the_frequencies_and_a_trained_one_as_it_is(models):
    rows = [("text", "labels"), *((f"river {n}", "a|b" if n < 3 else "b" if n < 30 else "") for n in range(59))]
    options = {"data__train": write_csv("a.csv", rows), "data__val_fraction": 0, "trainer__max_steps": 1}
    run("fit", *task("multi-label", models, model__lr=1e-9, **options))
    options["data__train"] = write_csv("b.csv", rows[:9])
    run("fit", *task("multi-label", models, model__lr=1e-9, model__pretrained="run/model", run_dir="next", **options))
    for folder in ("run/model", "next/model"):
        bias = hf.AutoModelForSequenceClassification.from_pretrained(folder).classifier.bias
        assert bias.sigmoid().tolist() == pytest.approx([3.5 / 60, 30.5 / 60], abs=1e-5)
