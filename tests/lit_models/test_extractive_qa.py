"""Answers that are marked in their passages, by a published model and by a trained one."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

import lit_runner
from lit_models import ExtractiveQA, ModelError, TextModule
from lit_models.handlers import endpoint
from lit_models.handlers.answer_spans import AnswerSpanHandler
from lit_models.handlers.requests import RequestError
from tests.datamodules.encoding.test_windows import text
from tests.support import chosen, close_to, left_open, logged, read_jsonl, record_of, refusal, run, slow, task

ASKED = {"question": "What is cold?", "context": "The river is cold, and the sea is wide."}


def published(models, name="squad", family="bert"):
    """A folder with a head, as the hub has them."""
    torch.manual_seed(0)
    hf.AutoModelForQuestionAnswering.from_pretrained(models[family]).save_pretrained(name)
    hf.AutoTokenizer.from_pretrained(models[family]).save_pretrained(name)
    return name


def saved(rows, name="rows.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def marked(models, family, passage, logits_of, **settings):
    """The record for a passage in windows, where `logits_of` stands for the model."""
    usual = {"max_input_length": 32, "windowing": "spans", "max_answer_length": 30, "allow_no_answer": False}
    handler = AnswerSpanHandler(None, hf.AutoTokenizer.from_pretrained(models[family]), usual | settings)
    (encoded,) = handler.encode([("Where?", passage)])
    return handler.record(handler.join(encoded, [logits_of(window.token_spans) for window in encoded.windows]))


def pointing_at(start, end, none=0.0):
    """Logits that favour the tokens with these two characters, and the question even more."""

    def logits_of(spans):
        logits = np.column_stack([(spans[:, 0] <= at) & (at < spans[:, 1]) for at in (start, end - 1)]) * 20.0
        logits[spans[:, 1] == 0] = 50
        logits[0] = none if logits[spans[:, 1] > 0].any() else 99
        return logits

    return logits_of


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("answer", ["Old  River", "cafe\u0301", "👍🏽", "[SEP] </s>"])
def test_an_answer_is_the_passages_own_characters_wherever_it_stands(models, family, answer):
    as_text = hf.AutoTokenizer.from_pretrained(models[family]).convert_tokens_to_ids(
        ["[SEP]" if family == "bert" else "</s>"]
    )
    for words in (0, 70, 9000):
        before = f"👩‍👩‍👧 e\u0301\r\n{text(words, seed=1)} "
        end = len(before) + len(answer)
        last = end - answer.endswith(("\u0301", "🏽"))  # A tokenizer may drop that character, or split it off.
        logits_of = pointing_at(len(before), last)
        settings = {"special_as_text": as_text, "max_input_length": 96}
        record = marked(models, family, f"{before}{answer} and more", logits_of, **settings)
        assert (record["prediction"], record["start"], record["end"]) == (answer, len(before), end)


def test_there_is_no_answer_only_if_that_is_allowed_and_every_window_prefers_it(models):
    passage = f"{text(90, seed=1)} river"
    place = (len(passage) - 5, len(passage))
    assert marked(models, "bert", passage, pointing_at(*place, none=30))["prediction"] == "river"
    found = marked(models, "bert", passage, pointing_at(*place, none=10), allow_no_answer=True)
    assert (found["prediction"], found["probability"]) == ("river", pytest.approx(1, abs=1e-3))
    none = marked(models, "bert", passage, pointing_at(*place, none=30), allow_no_answer=True)
    assert none == close_to({"prediction": "", "start": None, "end": None, "probability": 1.0}, 1e-3)
    assert marked(models, "bert", " ", pointing_at(0, 1))["prediction"] == ""


def test_an_answer_is_no_longer_than_the_limit(models):
    passage = "the river and the sea"
    assert marked(models, "bert", passage, pointing_at(0, 21), max_answer_length=5)["prediction"] == passage
    assert len(marked(models, "bert", passage, pointing_at(0, 21), max_answer_length=4)["prediction"].split()) < 5


@pytest.mark.parametrize(
    ("name", "given", "allows"),
    [
        ("a-squad", None, False),
        ("a-squad2", None, True),
        ("SQuAD_v2", None, True),
        ("squad2", False, False),
        ("a", True, True),
    ],
)
def test_a_published_model_may_give_no_answer_if_it_is_named_for_squad_2(models, name, given, allows):
    ExtractiveQA(published(models, name), allow_no_answer=given).save_pretrained("squad2-saved")
    assert ExtractiveQA("squad2-saved").serving_settings()["allow_no_answer"] == allows


def test_a_published_model_answers_alike_everywhere_without_training(models, capsys):
    asked = [ASKED | {"context": f"🙂 {text(words, seed=words)} river"} for words in (3, 200, 40)]
    asked.append({"question": "why " * 99, "context": "the river"})
    rows = [each | {"answer": ["river"] if number else []} for number, each in enumerate(asked)]
    args = ["--config=extractive-qa", f"--model.pretrained={published(models)}", "--run_dir=run"]
    args.append("--trainer.precision=32-true")  # As in the library and at the endpoint, also on a CPU that has bf16.
    run("test", *args, f"--data.test={saved(rows)}")
    assert "1 of 4 questions have no answer, and this model always gives one" in capsys.readouterr().err
    run("predict", *args, f"--data.predict={saved(asked)}")
    records = read_jsonl("run/predictions.jsonl")
    assert [record.get("truncated") for record in records] == [None, None, None, True]
    for record, tested in zip(records, read_jsonl("run/test_predictions.jsonl"), strict=True):
        assert record["pair"][record["start"] : record["end"]] == record["prediction"] == tested["prediction"] != ""

    module = ExtractiveQA("squad")
    assert module.predict_texts(asked, batch_size=3) == close_to(records)
    assert module.predict_texts(asked[0]) == module.predict_texts([tuple(asked[0].values())]) == close_to(records[:1])
    module.save_pretrained("model")
    assert lit_runner.load("model").predict(asked) == close_to(records)
    predictor = endpoint.model_fn("model")
    response = endpoint.predict_fn(endpoint.input_fn(json.dumps({"inputs": asked[1]}), None), predictor)
    assert response == [close_to({key: records[1][key] for key in ("prediction", "start", "end", "probability")})]
    for wrong in ("What is cold?", {"question": "Why?"}, ASKED | {"context": 1}):
        with pytest.raises(RequestError, match="context"):
            endpoint.predict_fn(endpoint.input_fn(json.dumps({"inputs": wrong}), None), predictor)
        with pytest.raises(ModelError, match="context"):
            module.predict_texts([wrong])

    run("predict", *args, "--data.predict=rows.jsonl", "--data.long_inputs=truncate")
    assert [record.get("truncated") for record in read_jsonl("run/predictions.jsonl")[:2]] == [None, True]


def test_a_model_without_a_head_or_without_offsets_and_options_that_mean_nothing_are_refused(models, capsys):
    with pytest.raises(ModelError, match="no head that is trained"):
        ExtractiveQA(models["bert"]).predict_texts([ASKED])
    for option, words in [
        (f"--model.pretrained={models['byt5']}", "where its tokens stand"),
        ("--model.fit_head=true", "Leave out --model.fit_head"),
        ("--data.input_template={question}", "Leave out --data.input_template"),
        ("--data.max_input_length=4", "at least 7"),
    ]:
        assert words in refusal(capsys, "fit", *task("extractive-qa", models), option)


@pytest.mark.parametrize("has_unanswerable", [False, slow(True)])
def test_a_run_goes_by_its_data_and_keeps_a_start_that_is_best(models, capsys, has_unanswerable):
    passages = [text(100, seed=number) for number in range(8)]
    rows = [ASKED | {"context": passage, "answer": " ".join(passage.split()[:33])} for passage in passages]
    rows += [ASKED | {"answer": "none"}] * has_unanswerable
    options = {"data__train": saved(rows), "data__val": "rows.jsonl", "data__no_answer": "[none, null]"}
    args = left_open("extractive-qa", models, model__pretrained=published(models), trainer__max_steps=1, **options)
    run("inspect", *args)
    assert "8 long inputs are read in" in capsys.readouterr().out
    run(
        "fit",
        *args,
        "--model.lr=0",
        "--trainer.max_steps=-1",
        "--data.global_batch_size=32",
        "--trainer.max_time=00:01:00:00",
    )
    assert chosen()["checkpoint.include_start"] and record_of()["best"]["step"] == 0
    expected = {"allow_no_answer": has_unanswerable, "max_answer_length": chosen()["model.max_answer_length"]}
    assert expected["max_answer_length"] >= 33
    for module in (TextModule.load_from_checkpoint("run/checkpoints/best.ckpt"), ExtractiveQA("run/model")):
        assert expected.items() <= module.serving_settings().items()
    given = ["--model.max_answer_length=1", "--model.allow_no_answer=false"]
    run("predict", "--config=run/config.yaml", "--data.predict=rows.jsonl", *given)
    assert {len(record["prediction"].split()) for record in read_jsonl("run/predictions.jsonl")} == {1}


@pytest.mark.slow
def test_a_tiny_model_learns_to_find_a_word_in_any_window_and_to_say_that_there_is_none(models):
    def rows(seeds):
        for seed in seeds:
            words = text(80, seed=seed).replace("river", "sea").split()
            if seed % 4:
                words[seed % 80] = "river"
            yield {"question": "what?", "context": " ".join(words), "answer": ["river"] if seed % 4 else []}

    files = {"data__train": saved(rows(range(200))), "data__val": saved(rows(range(200, 240)), "val.jsonl")}
    run("fit", *task("extractive-qa", models, data__max_input_length=32, data__global_batch_size=16, **files))
    assert max(logged("run", "eval_exact_match").values()) > 0.9
