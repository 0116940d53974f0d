"""What predictions hold, and the files that they go to."""

import csv
import json
import math
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
import transformers as hf

import lit_runner
from callbacks.record_files import RecordFile
from lit_models import BertClassifier, T5QnA, Translator
from lit_models.handlers import endpoint
from tests.support import close_to, read_jsonl, refusal, run, sample_part, task, write_csv

TICKETS = [
    ("id", "index", "text", "note"),
    ("007", "1", "the river rose", "=1+1"),
    ("1e3", "2", 'Ünïcode, "quoted"\nand broken', "-5"),
    ("+49 30", "3", "", "@home"),
]


def ask(folder, request):
    return endpoint.predict_fn(endpoint.input_fn(json.dumps(request), None), endpoint.model_fn(folder))


@pytest.fixture
def trained(models):
    run("fit", *task("classification", models, data__test=sample_part("classification", "val")))
    return "--config=run/config.yaml"


def test_kept_columns_stay_as_typed_in_every_format(trained, capsys):
    args = trained, f"--data.predict={write_csv('tickets.csv', TICKETS)}", "--data.keep_columns=[id,index,note]"
    for name in ("p.out", "p.csv", "p.TSV", "p.parquet"):
        run("predict", *args, "--model.top_k=2", f"--output={name}")
    assert all(each in capsys.readouterr().err for each in ["3 cell(s) of p.csv begin like a formula"])
    records = read_jsonl("p.out")
    assert [tuple(each.values())[:4] for each in records] == [(a, b, d, c) for a, b, c, d in TICKETS[1:]]
    assert list(records[0]) == ["id", "kept_index", "note", "input", "prediction", "probability", "probabilities"]
    (first, second) = records[0]["probabilities"].items()
    assert first == (records[0]["prediction"], records[0]["probability"]) and second[1] <= first[1]
    stored = pq.read_table("p.parquet").to_pylist(maps_as_pydicts="strict")
    assert [{name: value for name, value in row.items() if value is not None} for row in stored] == records
    for name, delimiter in (("p.csv", ","), ("p.TSV", "\t")):
        assert Path(name).read_bytes().startswith(b"\xef\xbb\xbfid" + delimiter.encode())
        with open(name, newline="", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file, delimiter=delimiter))
        assert [(row["id"], row["note"]) for row in rows] == [("007", "'=1+1"), ("1e3", "-5"), ("'+49 30", "'@home")]
        assert (rows[1]["input"], json.loads(rows[0]["probabilities"])) == (TICKETS[2][2], records[0]["probabilities"])

    Path("t.jsonl").write_text('{"id": 17, "big": 0.12345678901234567890, "tags": ["007", null], "text": "a river"}\n')
    run("predict", trained, "--data.predict=t.jsonl", "--data.keep_columns=[id,big,tags]", "--output=p.out")
    assert list(read_jsonl("p.out")[0].values())[:3] == [17, "0.12345678901234567890", ["007", None]]
    assert "no column 'ticket'" in refusal(capsys, "predict", *args, "--data.keep_columns=ticket")
    Path("t.txt").write_text("the river rose\n")
    assert "no row of a table" in refusal(capsys, "predict", *args, "--data.predict=t.txt")


def test_a_parquet_column_takes_the_type_of_all_its_rows(caplog):
    file = RecordFile(Path("p.parquet"))
    for n in range(5000):
        late = n == 4999
        file.add({"number": "" if late else n + 0.5 * (n == 4998), "id": "x" if late else n, "list": [{"a": 1}] * late})
    file.finish()
    rows = pq.read_table("p.parquet").to_pylist()
    assert rows[-2:] == [{"number": 4998.5, "id": "4998", "list": []}, {"number": None, "id": "x", "list": [{"a": 1}]}]
    assert "No one type holds all of id" in caplog.text


@pytest.mark.parametrize("name", ["p.jsonl", "p.csv", "p.parquet"])
def test_half_an_emoji_and_an_empty_object_are_written(name):
    file = RecordFile(Path(name))
    file.add({"note": "y \ud83d", "meta": {}})
    file.finish()
    written = str(pq.read_table(name)["note"][0]) if name.endswith("parquet") else Path(name).read_text()
    assert "y \\ud83d" in written


def test_the_temperature_is_in_the_saved_head_and_no_reader_divides_twice(trained):
    temperature = json.loads(Path("run/model/lit_text.json").read_text())["temperature_in_head"]
    record = read_jsonl("run/test_predictions.jsonl")[0]
    model = hf.AutoModelForSequenceClassification.from_pretrained("run/model")
    logits = model(**hf.AutoTokenizer.from_pretrained("run/model")(record["input"], return_tensors="pt")).logits[0]
    assert abs(temperature - 1) > 0.05 and ask("run/model", record["input"]) == close_to([logits.tolist()])
    stated = [
        record["probability"],
        max(ask("run/model", {"inputs": record["input"]})[0]["probabilities"].values()),
        lit_runner.load("run").predict(record["input"])[0]["probability"],
        BertClassifier("run/model").predict_texts(record["input"])[0]["probability"],
    ]
    assert stated == pytest.approx([logits.softmax(0).max().item()] * 4, abs=1e-4)
    as_trained = BertClassifier.load_from_checkpoint("run/checkpoints/best.ckpt").model.classifier.weight
    torch.testing.assert_close(BertClassifier("run/model").model.classifier.weight, as_trained)
    run("test", trained, "--data.test=" + str(sample_part("classification", "train")))
    run("export", "run", "again")
    assert json.loads(Path("again/lit_text.json").read_text())["temperature_in_head"] == temperature


@pytest.mark.parametrize("generation", [{}, {"num_beams": 3}, {"do_sample": True}, {"encoder_no_repeat_ngram_size": 9}])
def test_a_confidence_is_the_probability_of_the_generated_text(models, generation):
    texts = ["what is the capital of france", "a", "who wrote it, and when was that?"]
    plain = hf.AutoModelForSeq2SeqLM.from_pretrained(models["flan"])
    with torch.no_grad():  # So that texts end, at different lengths.
        plain.lm_head.weight *= 4
        plain.lm_head.weight[1] = (
            plain.lm_head.weight[plain.generate(torch.tensor([[9, 1]]), max_new_tokens=3)[0, -1]] * 1.1
        )
    plain.save_pretrained("base")
    hf.AutoTokenizer.from_pretrained(models["flan"]).save_pretrained("base")
    modules = [kind("base", max_new_tokens=5, generation=generation) for kind in (T5QnA, Translator)]
    generated = []
    for module in modules:
        module.generate = lambda batch, own=module.generate: generated.append(own(batch)) or generated[-1]
    for module in modules:
        for text, record in zip(texts, module.predict_texts(texts), strict=True):
            module.predict_texts(text)
            inputs, labels = module.tokenizer(text, return_tensors="pt"), generated[-1][:, 1:].contiguous()
            mean = -module.model.eval()(**inputs, labels=labels).loss.item()
            expected = math.exp(mean * (labels.shape[1] if module is modules[0] else 1))
            assert record["confidence"] == pytest.approx(expected, rel=1e-3, abs=1e-6)
        module.save_pretrained("model")
        assert lit_runner.load("model").predict(texts) == close_to(records := module.predict_texts(texts))
    assert list(ask("model", {"inputs": texts})) == ["translation"]
    response = ask("model", {"inputs": [*texts, ""], "confidence": True})
    assert response["confidence"] == close_to([*(each["confidence"] for each in records), None])
