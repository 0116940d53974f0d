"""Texts that are longer than the model, from a file to every kind of answer."""

import json
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pytest
import torch
import transformers as hf

from datamodules import (
    ClassificationDataModule,
    DataError,
    MixtureDataModule,
    QnADataModule,
    SummarizationDataModule,
    TranslationDataModule,
)
from datamodules.encoding import windows
from datamodules.encoding.answers import PassageWindows
from datamodules.tokens import long_rows
from lit_models import BertClassifier, ModelError, Summarizer, T5Mixture, T5QnA, Translator
from lit_models.handlers import endpoint
from lit_models.handlers.long_texts import GeneratedText, best_answer
from lit_models.handlers.predictor import Predictor
from lit_models.handlers.requests import RequestError
from lit_models.heads import fitting
from lit_models.speed import winning_windows
from lit_runner.deploy.check import Check
from lit_runner.deploy.server import Limits, build_app
from lit_runner.fitting import word_baseline
from tests.datamodules.encoding.test_windows import text
from tests.support import (
    ROOT,
    Crash,
    Interrupt,
    Recorder,
    checkpoint,
    close_to,
    finish,
    left_open,
    logged,
    read_jsonl,
    refusal,
    run,
    serving,
    slow,
    spawn,
    task,
    trainer,
    with_callback,
    write_csv,
)

LIMIT = 24
TEMPLATE = "q: {question} c: {context}"
LABELS = {"classification": ["a", "b"], "multi-label": ["a|b", "b", "a"], "regression": [1.5, 4, 9]}


def documents(count=12, name="classification"):
    """Rows of one to a dozen windows."""
    labels = LABELS[name]
    return [(text([8, 150, 60, 30][row % 4], seed=row + count), labels[row % len(labels)]) for row in range(count)]


def options(name="classification"):
    files = {
        split: write_csv(f"{split}.csv", [("text", "label"), *documents(count, name)])
        for split, count in (("train", 12), ("val", 6))
    }
    return {"data__train": files["train"], "data__val": files["val"], "data__max_input_length": LIMIT}


def classifier_data(**more):
    rows = [{"text": document, "label": label} for document, label in documents()]
    return ClassificationDataModule(train=rows, val_fraction=0, max_input_length=LIMIT, **more)


def first_gradient(models, batch_size=6, trainer_options=None, **data_options):
    torch.manual_seed(0)
    recorder = Recorder()
    module = BertClassifier(models["bert"], dropout=0.0)
    fitter = trainer(max_steps=1, callbacks=[recorder], **(trainer_options or {}))
    fitter.fit(module, classifier_data(global_batch_size=batch_size, **data_options))
    return recorder.gradient, recorder.steps[1], fitter


def test_the_gradient_is_that_of_plain_transformers_on_the_highest_logits_of_each_documents_windows(models):
    gradient, texts, _ = first_gradient(models)
    torch.manual_seed(0)
    module = BertClassifier(models["bert"], dropout=0.0)
    classifier_data().prepare(module, "fit")
    module.configure_model()
    logits = []
    for encoded in module.handler.encode([(document, None) for document in texts]):
        by_window = [module.model(torch.tensor([window.ids])).logits[0] for window in encoded.windows]
        logits.append(torch.stack(by_window).amax(dim=0))
    labels = torch.tensor([module.label_names.index(dict(documents())[document]) for document in texts])
    torch.nn.functional.cross_entropy(torch.stack(logits), labels).backward()
    torch.testing.assert_close(gradient, {name: weight.grad for name, weight in module.model.named_parameters()})


@pytest.mark.parametrize(
    "switch", [{"packing": False}, {"static_shapes": True}, {"trainer_options": {"accumulate_grad_batches": 4}}]
)
def test_no_switch_changes_the_gradient_of_sampled_windows(models, switch, monkeypatch):
    monkeypatch.setattr(long_rows, "TRAINED_TOKENS", 4 * LIMIT)
    torch.testing.assert_close(first_gradient(models, **switch)[0], first_gradient(models)[0])


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_leaving_out_the_windows_that_do_not_win_does_not_change_the_gradient(models, monkeypatch, precision):
    options = {"trainer_options": {"precision": precision}}
    kept = []
    with_winners_only = winning_windows.with_winners_only

    def counting(batch, *arguments):
        smaller = with_winners_only(batch, *arguments)
        kept.append(len(smaller.inputs.starts) / len(batch.inputs.starts))
        return smaller

    monkeypatch.setattr(winning_windows, "with_winners_only", counting)
    monkeypatch.setattr(winning_windows, "_MAX_WINNING_SHARE", 1)
    of_winners = first_gradient(models, **options)[0]
    monkeypatch.setattr(winning_windows, "_MAX_WINNING_SHARE", 0)
    of_all = first_gradient(models, **options)[0]
    assert len(kept) == 1
    assert kept[0] < 0.6
    assert of_winners.keys() == of_all.keys()
    if precision == "32-true":  # In bf16 the logits of a random model's windows tie.
        torch.testing.assert_close(of_winners, of_all)


def test_a_fitted_head_finds_the_window_that_decides_among_many():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(120) % 3
    values = torch.randn(120, 40, 64, generator=generator)
    values[:, 7] = 0.6 * values[:, 7] + 0.8 * torch.randn(3, 64, generator=generator)[labels]
    features = fitting.Features(values[:60].flatten(0, 1), labels[:60], torch.arange(60).repeat_interleave(40))
    fitted = fitting.fit_linear(features, 3, partial(torch.nn.functional.cross_entropy, reduction="sum"), 1 / 6)
    logits = torch.nn.functional.linear(values[60:], **fitted).amax(dim=1)
    assert (logits.argmax(dim=1) == labels[60:]).float().mean() > 0.9


@pytest.mark.parametrize("is_local", [True, False])
def test_short_windows_are_chosen_only_where_one_passage_decides(models, capsys, is_local):
    rows = []
    for row in range(40):
        keywords = [["11", "22", "33"], ["77", "88", "99"]][row % 2]
        filler = [text(40, seed=4 * row + part) for part in range(3)]
        parts = (
            [*filler, *keywords]
            if is_local
            else [piece for both in zip(filler, keywords, strict=True) for piece in both]
        )
        rows.append((" ".join(parts), "ab"[row % 2]))
    source = write_csv("train.csv", [("text", "label"), *rows])
    run("inspect", *left_open("classification", models, data__train=source, data__val_fraction=0))
    assert ("--data.max_input_length 32: a short passage" in capsys.readouterr().out) == is_local


def test_a_step_takes_a_bounded_sample_of_a_documents_windows_and_another_in_each_epoch(models, monkeypatch):
    monkeypatch.setattr(long_rows, "TRAINED_TOKENS", 4 * LIMIT)
    data = classifier_data()
    data.prepare(BertClassifier(models["bert"]), "fit")
    examples = data.splits["train"].examples
    indices = np.arange(len(examples))
    samples = []
    for epoch in (0, 1, 0):
        taken = examples.take(indices, epoch)
        assert max(len(example.windows) for example in taken) == 4
        tokens = [sum(len(window.input_ids) for window in example.windows) for example in taken]
        assert examples.sizes(indices, epoch)[:, 0].tolist() == tokens
        samples.append([window.input_ids.tolist() for window in taken[1].windows])
    assert samples[0] == samples[2] != samples[1]


def test_steps_of_long_documents_are_split_and_the_trainers_other_options_keep_their_steps(models):
    rows = [{"text": text(700, seed), "label": "ab"[seed % 2]} for seed in range(12)]
    data = ClassificationDataModule(train=rows, val=rows[:1], max_input_length=64, global_batch_size=4)
    recorder = Recorder()
    fitter = trainer(max_epochs=1, limit_train_batches=2, val_check_interval=1, callbacks=[recorder])
    fitter.fit(BertClassifier(models["bert"]), data)
    assert fitter.accumulate_grad_batches == 2
    assert [len(step) for step in recorder.steps.values()] == [4, 4]
    assert list(recorder.validated) == [1, 2]


def test_a_limit_of_no_training_batches_stays(models):
    rows = [{"text": text(700, seed), "label": "ab"[seed % 2]} for seed in range(4)]
    data = ClassificationDataModule(train=rows, val_fraction=0, max_input_length=64, global_batch_size=4)
    fitter = trainer(max_epochs=1, limit_train_batches=0)
    fitter.fit(BertClassifier(models["bert"]), data)
    assert fitter.global_step == 0


def test_the_word_baseline_reads_all_windows(models):
    rows = [{"text": f"{text(60)} {word}", "label": word} for word in ("river", "417")]
    data = ClassificationDataModule(train=rows, val_fraction=0, max_input_length=LIMIT)
    module = BertClassifier(models["bert"])
    data.prepare(module, "fit")
    module.configure_model()
    baseline = word_baseline.trained(module, data, steps=1)
    (records,) = baseline._records(data.splits["train"].examples, np.arange(2))
    assert [record["prediction"] for record in records] == ["river", "417"]


@pytest.mark.parametrize("name", ["classification", slow("multi-label"), "regression"])
def test_predict_the_library_and_the_endpoint_agree_and_the_end_of_a_document_counts(models, name):
    run("fit", *task(name, models, **options(name), trainer__max_epochs=1, model__fit_head=True))
    long = text(150)
    texts = ["the river", long, f"{long} {text(600, seed=1)}"]
    source = write_csv("new.csv", [["text"], *([document] for document in texts)])
    run("predict", "--config=run/config.yaml", f"--data.predict={source}", "--output=out.jsonl")
    records = read_jsonl("out.jsonl")
    assert Predictor("run/model").records([(document, None) for document in texts]) == close_to(records)
    assert records[1] | {"input": ""} != records[2] | {"input": ""}
    assert not any("truncated" in record for record in records)

    run(
        "predict",
        "--config=run/config.yaml",
        f"--data.predict={source}",
        "--output=cut.jsonl",
        "--data.long_inputs=truncate",
    )
    short, first, second = read_jsonl("cut.jsonl")
    assert short == close_to(records[0])
    assert first["truncated"]
    assert first | {"input": ""} == close_to(second | {"input": ""})


def test_static_shapes_and_small_batches_give_the_same_scores(models):
    module = BertClassifier(models["bert"])
    trainer(max_steps=1).fit(module, classifier_data())
    rows = [{"text": document, "label": label} for document, label in documents(7)]
    scores = [
        trainer().test(module, classifier_data(test=rows, **switch), verbose=False)[0]
        for switch in ({}, {"static_shapes": True, "eval_batch_size": 3})
    ]
    assert scores[0] == close_to(scores[1])


@pytest.mark.parametrize("strategy", ["ddp", slow("fsdp2")])
@pytest.mark.slow
def test_a_killed_run_continues_on_two_devices_as_it_would_have_on_one(models, strategy):
    shared = options() | {"model__dropout": 0.0, "model__lr": 1e-4, "model__eps": 1e-3}
    run("fit", *task("classification", models, **shared, run_dir="whole"))
    with pytest.raises(Crash):
        run("fit", *task("classification", models, **shared), with_callback(Interrupt, step=5, how="crash"))
    hardware = ["--config=hardware/fsdp2"] if strategy == "fsdp2" else []
    finish(spawn(ROOT / "run.py", "fit", *hardware, *task("classification", models, **shared), "--trainer.devices=2"))
    assert logged("run", "train_loss") == close_to(logged("whole", "train_loss"), 1e-5)
    assert logged("run", "eval_loss") == close_to(logged("whole", "eval_loss"), 1e-5)
    torch.testing.assert_close(checkpoint("run")["state_dict"], checkpoint("whole")["state_dict"], atol=1e-5, rtol=0)


def test_a_model_that_was_trained_on_truncated_texts_goes_on_so_unless_it_is_told_otherwise(models):
    module = BertClassifier(models["bert"])
    trainer(max_steps=1).fit(module, classifier_data(long_inputs="truncate"))
    module.save_pretrained("cut")
    assert "windowing" not in json.loads(Path("cut/lit_text.json").read_text())  # As in a folder of 0.2.
    assert Predictor("cut").records([(text(100), None)])[0]["truncated"]
    for long_inputs, is_cut in ((None, True), ("windows", False)):
        data = classifier_data(predict=[text(100)], long_inputs=long_inputs)
        ((record,),) = trainer().predict(BertClassifier("cut"), data)
        assert ("truncated" in record) == is_cut


def test_a_subclass_with_its_own_forward_gets_one_sequence_for_each_example(models):
    class Own(BertClassifier):
        def forward(self, batch):
            return self.logits(batch)

    data = classifier_data()
    trainer(max_steps=1).fit(Own(models["bert"]), data)
    assert any("truncated" in warning for warning in data.warnings)
    with pytest.raises(DataError, match="cannot join"):
        trainer(max_steps=1).fit(Own(models["bert"]), classifier_data(long_inputs="windows"))


def test_a_subclass_with_its_own_forward_says_that_it_truncates_for_a_model_that_had_windows(models):
    class Own(BertClassifier):
        def forward(self, batch):
            return self.logits(batch)

    module = BertClassifier(models["bert"])
    trainer(max_steps=1).fit(module, classifier_data())
    module.save_pretrained("model")
    assert Own("model").predict_texts([text(100)])[0]["truncated"]


def test_a_checkpoint_of_truncated_texts_continues_on_those_and_not_on_windows(models):
    fitter = trainer(max_steps=1)
    fitter.fit(BertClassifier(models["bert"]), classifier_data(long_inputs="truncate"))
    fitter.save_checkpoint("cut.ckpt")
    data = classifier_data()
    trainer(max_steps=2).fit(BertClassifier(models["bert"]), data, ckpt_path="cut.ckpt")
    assert data.splits["train"].summary.cut_inputs == 9
    data = classifier_data(long_inputs="windows")
    with pytest.raises(DataError, match="long_inputs has changed"):
        trainer(max_steps=2).fit(BertClassifier(models["bert"]), data, ckpt_path="cut.ckpt")


def test_the_parts_of_a_mixture_go_on_truncating_from_its_checkpoint(models):
    def data(**more):
        rows = [{"question": "which", "context": f"{text(100, seed)} 417", "answer": "417"} for seed in range(2)]
        return MixtureDataModule({"qna": qna_data(rows, **more)})

    fitter = trainer(max_steps=1)
    fitter.fit(T5Mixture(models["t5"]), data(long_inputs="truncate"))
    fitter.save_checkpoint("cut.ckpt")
    continued = data()
    trainer(max_steps=2).fit(T5Mixture(models["t5"]), continued, ckpt_path="cut.ckpt")
    assert continued.splits["train"].summary.cut_inputs == 2


def test_inspect_counts_the_windows_and_what_truncation_would_lose(models, capsys):
    run("inspect", *task("classification", models, **options()))
    tokenizer = hf.AutoTokenizer.from_pretrained(models["bert"])
    lost = sum(max(0, len(tokenizer(document)["input_ids"]) - LIMIT) for document, _ in documents())
    output = capsys.readouterr().out
    assert "9 long inputs are read in 45 windows" in output
    assert f"--data.long_inputs truncate would lose {lost} tokens" in output


@pytest.mark.parametrize(("name", "way"), [("tagging", "truncate"), ("mlm", "truncate")])
def test_a_way_that_the_task_lacks_is_refused(models, capsys, name, way):
    assert f"no --data.long_inputs {way}" in refusal(capsys, "inspect", *task(name, models, data__long_inputs=way))


def test_a_text_past_the_limit_is_refused_everywhere(models, monkeypatch):
    monkeypatch.setattr(windows, "MOST_CHARACTERS", 500)
    module = BertClassifier(models["bert"], label_names=["a", "b"])
    module.head.has_trained = True
    with pytest.raises(DataError, match=r"2: the input has \d+ characters, and at most 500"):
        classifier_data(seed=5, cache_dir="cache").prepare(module, "fit")
    with pytest.raises(ModelError, match="Input 1 has 501 characters"):
        module.predict_texts(["a", "a" * 501])
    module.save_pretrained("model")
    with pytest.raises(RequestError, match="Input 0 has 501 characters") as refused:
        endpoint.predict_fn(endpoint.input_fn(json.dumps("a" * 501), None), Predictor("model"))
    assert refused.value.status_code == 413


def qna_data(rows, **more):
    return QnADataModule(train=rows, val_fraction=0, input_template=TEMPLATE, max_input_length=64, **more)


def test_only_a_window_that_holds_the_answer_is_trained_to_give_it(models):
    filler = "the and of " * 60
    rows = [
        {"question": "which river", "context": f"{filler} 417 {filler} the river 417 {filler}", "answer": "417"},
        {"question": "is it 99", "context": f"{filler} 1990", "answer": "99"},
        {"question": "which", "context": "the river", "answer": "55"},
        {"question": "who", "context": filler, "answer": []},
    ]
    module = T5QnA(models["t5"])
    data = qna_data(rows)
    data.prepare(module, "fit")
    examples = data.splits["train"].examples.take(np.arange(3), epoch=0)
    assert len(data.splits["train"].examples) == 3
    assert [example.references for example in examples] == [["417"], ["55"], [""]]
    assert not any(example.overflow for example in examples)
    window = module.tokenizer.decode(examples[0].input_ids)
    assert window.startswith("q: which river c:")
    assert "the river 417" in window
    assert any("left out 1 of 4 rows" in warning for warning in data.warnings)
    with pytest.raises(DataError, match=r"No row is left to train on.*--data.long_inputs truncate"):
        qna_data(rows[1:2]).prepare(module, "fit")


def test_the_check_of_an_export_reads_a_passage_in_the_windows_of_validation(models):
    rows = [{"question": "which", "context": f"{text(100)} 417", "answer": "417"}]
    module = T5QnA(models["t5"])
    data = qna_data(rows, val=rows)
    data.prepare(module, "validate")
    (example,) = data.splits["val"].examples.take(np.arange(1), epoch=0)
    (encoded,) = module.handler.encode(Check(module, data).texts)
    assert sorted(window.ids for window in encoded.windows) == sorted(
        window.input_ids.tolist() for window in example.windows
    )


@pytest.mark.slow
def test_an_engine_answers_as_predict_does_for_a_part_in_windows_and_truncated(models):
    pytest.importorskip("ctranslate2")
    source = write_csv("rows.csv", [("question", "context", "answer"), ("which", f"{text(100)} 417", "417")])
    own = {"train": source, "val": source, "input_template": TEMPLATE, "max_input_length": 64}
    parts = {"trivia": {"class_path": "QnADataModule", "init_args": own}}
    run("fit", *task("mixture", models, data__parts=parts, trainer__max_epochs=1))
    run("export", "run", "fast", "--format=ctranslate2")
    for way in ("windows", "truncate"):
        shared = ["--config=run/config.yaml", f"--data.predict={source}", f"--data.long_inputs={way}"]
        run("predict", *shared, "--output=ours.jsonl")
        run("predict", *shared, "--output=engine.jsonl", "--model.pretrained=fast")
        assert read_jsonl("engine.jsonl") == close_to(read_jsonl("ours.jsonl"), 1e-3)


@pytest.mark.parametrize(
    ("answers", "best"),
    [
        ([("", 0.99), ("Po", 0.9), ("elbe", 0.3)], "elbe"),  # Only the last is a quote.
        ([("Main", 0.6), ("Danube", 0.99), ("Elbe", 0.99)], "Main"),  # Its window has the question's rare words.
        ([("Main", 0.01), ("Danube", 0.9), ("Elbe", 0.99)], "Elbe"),
        ([("Po", 0.2), ("", 0.1), ("Po", 0.9)], ""),
        ([("Po", 0.9), ("Inn", 0.2), ("Inn", 0.2)], "Po"),
    ],
)
def test_the_best_answer_is_a_likely_quote_from_a_window_that_is_about_the_question(answers, best):
    passages = ["The Rhine meets the Main.", "Then comes the Danube question.", "Far off is the Elbe!"]
    rows = [list(f"question: What meets the Rhine? context: {passage}".encode()) for passage in passages]
    windows = PassageWindows(rows, lambda ids: bytes(ids).decode(), fixed_text="question: context:")
    texts = [GeneratedText(answer) for answer, _ in answers]
    for answer, (_, confidence) in zip(texts, answers, strict=True):
        answer.confidence = confidence
    assert best_answer(texts, windows) == best


@pytest.mark.parametrize("static_shapes", [False, slow(True)])
def test_an_answer_is_the_same_in_a_test_in_the_library_and_at_an_endpoint(models, static_shapes):
    rows = [
        {"question": "which", "context": text(count, count), "answer": text(count, count)[-20:]}
        for count in (5, 90, 200)
    ]
    module = T5QnA(models["t5"], max_new_tokens=3)
    data = qna_data(rows, predict=rows, static_shapes=static_shapes)
    records = [record for batch in trainer().predict(module, data) for record in batch]
    fields = [{"question": row["question"], "context": row["context"]} for row in rows]
    module.save_pretrained("model")
    request = endpoint.input_fn(json.dumps({"inputs": fields, "confidence": True}), None)
    response = endpoint.predict_fn(request, Predictor("model"))
    for others in (records, module.predict_texts(fields)):
        assert response["answer"] == [record["prediction"] for record in others]
        assert response["confidence"] == close_to([record["confidence"] for record in others])
    with serving(build_app(Predictor("model"), Limits())) as port:
        body = json.dumps({"inputs": fields}).encode()
        with urlopen(
            Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"})
        ) as sent:
            unfinished = [str(index) for index, record in enumerate(records) if record.get("unfinished")]
            assert sent.headers["X-Unfinished-Outputs"].split(",") == unfinished


def test_a_long_text_is_translated_by_sentences_with_its_paragraphs_and_is_not_trained_on(models):
    sentences = [f"The {text(5, seed)}." for seed in range(7)]
    long = f"{' '.join(sentences[:4])}\n\n{' '.join(sentences[4:])}"
    rows = [
        {"en": long, "ro": "Un râu. Un lac."},
        {"en": "A river.", "ro": text(60)},
        {"en": "A sea.", "ro": "O mare."},
    ]
    data = TranslationDataModule(
        train=rows, val=rows, predict=[long], max_input_length=64, max_target_length=32, prefix=""
    )
    module = Translator(models["t5"], max_new_tokens=3)
    recorder = Recorder()
    trainer(max_epochs=1, callbacks=[recorder]).fit(module, data)
    assert (recorder.steps, recorder.validated) == ({1: ["A sea."]}, {1: 3})

    alone = [record["prediction"] for record in module.predict_texts(sentences)]
    expected = f"{' '.join(alone[:4])}\n\n{' '.join(alone[4:])}"
    module.save_pretrained("model")
    ((from_file,),) = trainer().predict(module, data)
    for record in (from_file, *module.predict_texts([long]), *Predictor("model").records([(long, None)])):
        assert record["prediction"] == expected
        assert "truncated" not in record


def test_what_stands_before_the_only_sentence_of_a_long_text_is_kept(models):
    numbers = "417 99\n" * 40
    long = f"{numbers}The river."
    module = Translator(models["t5"], max_new_tokens=2)
    ((from_file,),) = trainer().predict(module, TranslationDataModule(predict=[long], max_input_length=32, prefix=""))
    for record in (from_file, *module.predict_texts([long])):
        assert record["prediction"].startswith(numbers)


@pytest.mark.parametrize(("new_tokens", "static_shapes"), [(2, False), (2, True), (40, False)])
def test_a_long_document_is_summarised_in_parts_and_then_those_together(models, new_tokens, static_shapes):
    documents = [text(200), "the river"]
    word = hf.AutoTokenizer.from_pretrained(models["t5"]).convert_tokens_to_ids("▁the")
    generation = {"sequence_bias": [[[word], 100.0 if new_tokens == 40 else 0.0]]}
    module = Summarizer(models["t5"], max_new_tokens=new_tokens, generation=generation)
    data = SummarizationDataModule(predict=documents, max_input_length=48, static_shapes=static_shapes)
    (records,) = trainer().predict(module, data)
    module.save_pretrained("model")
    served = Predictor("model").records([(document, None) for document in documents])
    assert [{"index": index} | record for index, record in enumerate(served)] == close_to(records)
    assert [record.get("truncated") for record in records] == [True if new_tokens == 40 else None, None]
    if new_tokens == 2:
        (encoded,) = module.handler.encode([(documents[0], None)])
        of_parts = [module.eval().handler.run(module.handler.pad([window]))[0] for window in encoded.windows]
        assert len(of_parts) > 5
        assert module.predict_texts([" ".join(of_parts)])[0]["confidence"] == close_to(records[0]["confidence"])


@pytest.mark.parametrize("forces_end", [False, True])
def test_a_text_that_reaches_the_limit_of_new_tokens_says_so_and_one_that_ends_does_not(models, forces_end):
    end_id = hf.AutoTokenizer.from_pretrained(models["t5"]).eos_token_id
    forced = {"forced_eos_token_id": end_id} if forces_end else {}
    for bias, unfinished in ((-100.0, True), (100.0, None)):
        generation = {"sequence_bias": [[[end_id], bias]]} | forced
        (record,) = T5QnA(models["t5"], max_new_tokens=4, generation=generation).predict_texts(["the river"])
        assert record.get("unfinished") is unfinished


@pytest.mark.slow
def test_sharded_devices_with_unequal_windows_summarise_as_one_device_does(models):
    source = write_csv("long.csv", [("document", "summary"), *documents(5)])
    args = task("summarization", models, data__train=source, data__val=source, data__max_input_length=32)
    run("fit", *args, "--model.lr=0", "--trainer.max_steps=1", "--run_dir=one")
    sharded = ["--config=hardware/fsdp2", "--trainer.devices=2"]
    finish(spawn(ROOT / "run.py", "fit", *sharded, *args, "--model.lr=0", "--trainer.max_steps=1"))
    for score in ("eval_loss", "eval_rouge_l"):
        assert logged("run", score) == close_to(logged("one", score))
