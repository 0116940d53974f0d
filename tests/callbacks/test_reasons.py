"""`--explain` and `"explain"` give the same reasons everywhere, and change nothing else."""

import json
from pathlib import Path

import jsonschema
import pytest

import lit_runner
from callbacks import marked_mistakes
from callbacks.reasons import Explainer
from lit_models import BertClassifier, Tagger
from lit_models.handlers import endpoint
from lit_models.handlers.requests import RequestError
from lit_runner.deploy.openapi import description
from tests.support import assert_same_run, close_to, read_jsonl, refusal, run, slow, task, write_csv

ROWS = [
    {"subject": "the river rose", "body": "by the bank, at the sea"},
    {"subject": "the river", "body": "rose by the bank, at the sea"},  # The template makes the same text of both.
    {"subject": "", "body": "one day " + "the water rose and the boat came in. " * 9 + "Then the bank broke"},
    {"subject": "", "body": ""},
]
LABELS = {"classification": ("a", "b"), "multi-label": ("a|b", "b"), "regression": ("100", "350")}


@pytest.mark.parametrize(
    ("name", "with_engine"),
    [("classification", False), ("multi-label", False), ("regression", False), slow("classification", True)],
)
def test_every_way_to_predict_gives_the_same_evidence_and_the_same_predictions(models, name, with_engine):
    rows = [(f"the {('river', 'sea')[n % 2]}", f"bank {n}", LABELS[name][n % 2]) for n in range(24)]
    options = {"data__input_template": "About {subject} {body}", "trainer__max_epochs": 6}
    run("fit", *task(name, models, data__train=write_csv("a.csv", [("subject", "body", "label"), *rows]), **options))
    Path("rows.json").write_text(json.dumps(ROWS))
    command = "predict", "--config=run/config.yaml", "--data.predict=rows.json"
    run(*command, "--output=plain.jsonl")
    run(*command, "--output=explained.jsonl", "--explain=true")
    records = read_jsonl("explained.jsonl")
    evidence = [record.pop("evidence") for record in records]
    assert records == read_jsonl("plain.jsonl")
    assert [bool(words) for words in evidence] == [True, True, True, False]
    for row, words in zip(ROWS, evidence, strict=True):
        assert all(row[word["field"]][word["start"] : word["end"]] == word["text"] for word in words)

    expected = close_to(evidence, 2e-3 * abs(evidence[0][0]["weight"]))
    folder = "fast" if with_engine else "run/model"
    if with_engine:
        run("export", "run", "fast", "--format=onnx")
        run(*command, "--output=fast.jsonl", "--explain=true", "--model.pretrained=fast")
        assert [record["evidence"] for record in read_jsonl("fast.jsonl")] == expected
    model = lit_runner.load(folder)
    assert [record["evidence"] for record in model.predict(ROWS, explain=True)] == expected

    def ask(request):
        return endpoint.predict_fn(endpoint.input_fn(json.dumps(request), None), model.predictor)

    request = {"inputs": ROWS, "explain": True}
    response = ask(request)
    route = description(model.predictor, max_inputs=9, has_key=False)["paths"]["/invocations"]["post"]
    jsonschema.validate(request, route["requestBody"]["content"]["application/json"]["schema"])
    jsonschema.validate(response, route["responses"]["200"]["content"]["application/json"]["schema"])
    assert [entry.pop("evidence") for entry in response] == expected
    assert response == ask({"inputs": ROWS, "explain": False})


def test_a_task_without_reasons_refuses_before_its_model_loads(models, capsys, monkeypatch):
    Tagger(models["bert"], label_names=["O", "B-X"]).save_pretrained("model")
    with pytest.raises(RequestError, match="This model is for tagging"):
        lit_runner.load("model").predict(["a"], explain=True)
    with pytest.raises(RequestError, match='takes no "explain"'):
        endpoint.predict_fn(endpoint.input_fn('{"inputs": "a", "explain": true}', None), endpoint.model_fn("model"))
    monkeypatch.setattr("lit_models.base.TextModule._load_model", lambda _: pytest.fail("The model was loaded."))
    message = refusal(capsys, "predict", *task("qna", models), "--explain=true")
    assert "This model is for qna, so leave out --explain." in message


def test_marking_mistakes_stays_within_its_budget_and_changes_no_run(models, monkeypatch):
    options = {"trainer__max_steps": 4, "val_every_n_steps": 2}
    run("fit", *task("classification", models, run_dir="unmarked", **options))
    monkeypatch.setattr("callbacks.samples.mark_mistakes", marked_mistakes.mark_mistakes)
    monkeypatch.setattr(marked_mistakes, "_MIN_TOKEN_BUDGET", 1)
    monkeypatch.setattr(marked_mistakes, "_MAX_BUDGETS_PER_MISTAKE", 1000)
    run("fit", *task("classification", models, **options))
    assert_same_run("run", "unmarked")
    samples = json.loads(Path("run/samples/step-2.json").read_text())
    worst, second, *_ = samples["worst"]
    assert second["prediction"] != second["target"]
    assert list(samples["marked"]) == [str(worst["index"])]
    assert "".join(text for text, _ in samples["marked"][str(worst["index"])]["pieces"]) == worst["input"]


def test_a_long_pair_is_marked_after_a_long_training_and_keeps_the_stretch_with_its_weightiest_word(
    models, monkeypatch
):
    pair = "the sea " * 2000 + "bank" + " the sea" * 2000
    evidence = [
        {"text": "bank", "start": 16000, "end": 16004, "weight": 2.0, "field": "text_pair"},
        {"text": "river", "start": 0, "end": 5, "weight": 1.0, "field": "text"},
    ]
    monkeypatch.setattr(Explainer, "evidence", lambda *_: evidence)
    module = BertClassifier(models["bert"], label_names=["a", "b"])
    record = {"index": 7, "input": "river", "pair": pair, "target": "a", "prediction": "b"}
    records = [record, record | {"index": 8, "target": "b"}]
    assert marked_mistakes.mark_mistakes(module, records, trained_tokens=0) == {}
    (mistake,) = marked_mistakes.mark_mistakes(module, records, trained_tokens=10**6).values()
    assert [text for text, is_marked in mistake["pieces"] if is_marked] == mistake["words"] == ["bank"]
    assert sum(len(text) for text, _ in mistake["pieces"]) == len("……") + 4000
