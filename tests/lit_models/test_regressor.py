import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from scipy import stats

from datamodules import DataError, RegressionDataModule
from lit_models import Regressor
from lit_models.handlers import endpoint
from tests.support import logged, read_jsonl, refusal, run, task, trainer, write_csv

WORDS = ["the", "cat", "is", "good", "not", "my", "card"]


def table(path, targets, pairs=False):
    texts = [" ".join(WORDS[at * step % 7] for step in range(1, 2 + at % 5)) + f" {at}" for at in range(len(targets))]
    rows = [[text, *[text[::-1]] * pairs, target] for text, target in zip(texts, targets, strict=True)]
    return write_csv(path, [["text", *["other"] * pairs, "price"], *rows])


def read(models, targets, val=None, **options):
    sources = {"train": table("train.csv", targets), "val": val and table("val.csv", val)}
    data = RegressionDataModule(**sources, val_fraction=0, **options)
    data.prepare(Regressor(models["bert"]), "fit")
    examples = data.splits["val" if val else "train"].examples
    return [float(each.references[0]) for each in examples.take(np.arange(len(examples)), 0)], data.warnings


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["3.8", "-2", "1e3", ".5", " 7 "], [3.8, -2, 1000, 0.5, 7]),
        (["3,8", "1,250", "1.250,5", "\N{MINUS SIGN}0,25"], [3.8, 1.25, 1250.5, -0.25]),
        (["$1,250", "$3.50", "-$2", "$1,000,000"], [1250, 3.5, -2, 1e6]),
        (["1 250,00 €", "3 €", "1\N{NO-BREAK SPACE}000 €"], [1250, 3, 1000]),
        (["12%", "0.5 %"], [12, 0.5]),
        (["0,125", "2,500"], [0.125, 2.5]),
    ],
)
def test_numbers_are_read_as_people_write_them(models, cells, values):
    found, warnings = read(models, cells)
    assert found == values
    assert not [each for each in warnings if "validation" not in each]


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["1", "high"], r"line 3: the target 'high' is not a number"),
        (["1", "NaN"], "not a number"),
        (["1", "1e999"], "not a number"),
        (["1", "1,2,3"], "not a number"),
        (["1", "2020-01-02"], "not a number"),
        (["3,5", "2.5"], "two decimal marks .*line 3.*line 2"),
        (["12%", "0.5"], "different units"),
        (["$3", "4 €"], "different units"),
        (["1,250", "7"], "line 2: '1,250' may have decimals or thousands"),
        (["2", "2.0"], "Every training row has the target 2"),
    ],
)
def test_what_is_no_number_or_could_be_two_is_refused(models, cells, said):
    with pytest.raises(DataError, match=said):
        read(models, cells)


def test_a_doubtful_mark_follows_the_option_or_the_training_data(models):
    assert read(models, ["1,250", "7"], decimal_mark="point")[0] == [1250, 7]
    assert read(models, ["1.250", "7"], decimal_mark="comma")[0] == [1250, 7]
    assert "separates thousands" in read(models, ["1.250", "7"])[1][0]
    assert read(models, ["3,5", "7"], val=["1.250", "1,250"])[0] == [1250, 1.25]
    with pytest.raises(DataError, match="decimal_mark point"):
        read(models, ["3,5", "7"], decimal_mark="point")


def test_a_mark_for_unknown_is_pointed_out(models):
    assert "the target -999, and the others lie from 0 to 4" in read(models, [*range(5)] * 5 + [-999])[1][0]


def fit(models, targets, run_dir="run", **options):
    data = {f"data__{split}": table(f"{run_dir}.csv", targets, pairs=True) for split in ("train", "val", "test")}
    options = {"trainer__max_epochs": 1, "data__pair_column": "other"} | options
    run("fit", *task("regression", models, run_dir=run_dir, **data, **options))
    return read_jsonl(f"{run_dir}/test_predictions.jsonl")


@pytest.mark.report
def test_any_scale_trains_alike_and_is_scored_saved_and_served_in_its_own_units(models):
    targets = [at * 7 % 5 for at in range(14)]
    small, large = fit(models, targets, "small"), fit(models, [250_000 + 4000 * each for each in targets])
    assert logged("run", "train_loss") == pytest.approx(logged("small", "train_loss"), abs=1e-4)
    predicted, actual = (np.array([row[name] for row in large]) for name in ("prediction", "target"))
    assert predicted == pytest.approx([250_000 + 4000 * row["prediction"] for row in small], abs=0.5)
    assert json.loads(Path("run/run.json").read_text())["test_scores"] == pytest.approx(
        {
            "test_loss": np.mean((predicted - actual) ** 2) / actual.var(),
            "test_rmse": np.mean((predicted - actual) ** 2) ** 0.5,
            "test_mae": np.abs(predicted - actual).mean(),
            "test_pearson": stats.pearsonr([row["prediction"] for row in small], targets)[0],
            "test_spearman": stats.spearmanr([row["prediction"] for row in small], targets)[0],
        },
        rel=2e-3,
        abs=2e-3,
    )
    tokenizer = hf.AutoTokenizer.from_pretrained("run/model")
    inputs = tokenizer([row["input"] for row in large], [row["pair"] for row in large], padding=True)
    model = hf.AutoModelForSequenceClassification.from_pretrained("run/model")
    assert model(**inputs.convert_to_tensors("pt")).logits[:, 0].tolist() == pytest.approx(predicted, abs=0.1)
    pairs = [{"text": large[0]["input"], "text_pair": large[0]["pair"]}, {"text": " ", "text_pair": "a"}]
    request = endpoint.input_fn(json.dumps({"inputs": pairs}), None)
    response = endpoint.predict_fn(request, endpoint.model_fn("run/model"))
    assert response == [{"value": pytest.approx(predicted[0], abs=0.1)}, {"value": None}]
    assert "Predictions against targets" in Path("run/report.html").read_text()

    # As a base it starts where it ended, though the new data has another scale.
    again = fit(models, [3 * each for each in targets], "again", model__pretrained="small/model", model__lr=0.0)
    assert [row["prediction"] for row in again] == pytest.approx([row["prediction"] for row in small], abs=1e-4)


def test_the_loss_is_that_of_plain_transformers(models):
    module = Regressor(models["bert"], dropout=0.0)
    data = RegressionDataModule(train=table("a.csv", [1, 5, 2, 8, 3], pairs=True), pair_column="other", val_fraction=0)
    data.prepare(module, "fit")
    (batch,) = data.train_dataloader()
    inputs = module.tokenizer(*zip(*((each.text, each.pair) for each in batch.examples), strict=True), padding=True)
    theirs = module.model(**inputs.convert_to_tensors("pt"), labels=batch.labels).loss
    torch.testing.assert_close(module.training_loss(batch) / batch.step_targets, theirs)


def test_the_scale_goes_into_the_head_of_a_model_that_lists_its_body_last(models):
    data = RegressionDataModule(train=table("train.csv", [100, 200, 300, 900]), val_fraction=0)
    trainer(max_steps=1).fit(module := Regressor(models["xlm-roberta"]), data)
    module.save_pretrained("saved")
    plain = hf.AutoModelForSequenceClassification.from_pretrained("saved")
    (record,) = module.predict_texts(["the cat"])
    assert plain(**module.tokenizer("the cat", return_tensors="pt")).logits.item() == pytest.approx(
        record["prediction"], rel=1e-4
    )


def test_half_precision_keeps_the_targets(models):
    rows = fit(models, [2000 + at % 7 for at in range(12)], trainer__precision="bf16-true")
    assert [row["target"] for row in rows] == [2000 + at % 7 for at in range(12)]
    assert all(1990 < row["prediction"] < 2015 and row["prediction"] % 8 for row in rows)


def test_a_fresh_module_takes_the_scale_of_the_checkpoint_that_it_is_tested_with(models):
    fit(models, [100 * at for at in range(8)])
    data = RegressionDataModule(test="run.csv", pair_column="other")
    (scores,) = trainer().test(Regressor(models["bert"]), data, ckpt_path="run/checkpoints/best.ckpt", verbose=False)
    for name in ("test_rmse", "test_loss"):
        assert [scores[name]] == pytest.approx(list(logged("run", name).values()), rel=1e-4)


def test_refusals(models, capsys):
    args = task("regression", models)
    assert "label_smoothing" in refusal(capsys, "fit", *args, "--model.label_smoothing=0.1")
    assert "no head that is trained" in refusal(capsys, "validate", *args)
