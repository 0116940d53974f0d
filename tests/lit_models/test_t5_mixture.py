import json
import math
import re
import shutil
from collections import Counter
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import lit_runner
from datamodules import DataError, MixtureDataModule, QnADataModule, SpanCorruptionDataModule, TranslationDataModule
from lit_models import ModelError, T5Mixture, TextModule
from lit_models.handlers import endpoint
from lit_models.handlers.requests import RequestError
from lit_runner.report.comparison import compare_groups
from lit_runner.report.headlines import headlines
from lit_runner.report.runs import read_run
from tests.jobs import NO_PICTURES
from tests.support import (
    ROOT,
    close_to,
    exit_status,
    flags,
    logged,
    read_jsonl,
    record_of,
    refusal,
    run,
    sample_part,
    task,
    trainer,
    write_csv,
)

CLASSES = {
    "qna": "datamodules.QnADataModule",
    "translation": "TranslationDataModule",
    "mlm": "SpanCorruptionDataModule",
}
TEXTS = ["Where is Oslo?", "The river is long."]


def part(name, **options):
    sources = {split: str(sample_part(name, split)) for split in ("train", "val")}
    length = {"max_input_length": 32} if name == "mlm" else {}
    return {"class_path": CLASSES[name], "init_args": sources | length | options}


def three_parts():
    return {
        "trivia": part("qna", prefix="trivia: ", max_target_length=3),
        "romanian": part("translation", max_target_length=7, long_inputs="truncate"),
        "text": part("mlm"),
    }


def mixture(models, parts, **options):
    return task("mixture", models, **{"data__parts": parts, "data__part": ...} | options)


@pytest.mark.parametrize("name", ["qna", "translation", "mlm"])
def test_a_mixture_of_one_part_has_that_tasks_own_losses_and_scores(models, name):
    options = {"model__pretrained": models["t5"], "trainer__max_epochs": 1, "model__max_new_tokens": 4}
    run("fit", *task(name, models, run_dir="alone", **options))
    run("fit", *mixture(models, {"only": part(name)}, **options))
    assert logged("run", "train_loss") == logged("alone", "train_loss")
    alone, mixed = (record_of(folder)["verdicts"]["val"] for folder in ("alone", "run"))
    assert mixed["scores"]["eval_loss"] == pytest.approx(alone["scores"]["eval_loss"])
    for score, interval in alone["intervals"].items():
        of_part = score.replace("eval_", "eval_only_")
        assert mixed["scores"][of_part] == pytest.approx(alone["scores"][score], abs=1e-5)
        assert mixed["intervals"][of_part] == pytest.approx(interval, abs=1e-4)


def test_each_part_scores_as_it_does_by_itself_and_the_loss_is_their_mean(models):
    def scores(parts):
        (result,) = trainer().validate(T5Mixture(models["t5"]), MixtureDataModule(parts), verbose=False)
        return result

    together = scores(three_parts())
    for name, described in three_parts().items():
        alone = {score: value for score, value in scores({name: described}).items() if name in score}
        assert len(alone) > 2
        assert {score: together[score] for score in alone} == pytest.approx(alone, abs=1e-4)
    assert together["eval_loss"] == pytest.approx(np.mean([together[f"eval_{name}_loss"] for name in three_parts()]))


@pytest.mark.parametrize(
    ("shares", "expected"),
    [({}, 0.8), ({"weights": {"a": 1, "b": 3}}, 0.25), ({"temperature": 2}, 2 / 3), ({"temperature": 1e9}, 0.5)],
)
def test_parts_are_drawn_in_their_shares_and_packed_together(models, shares, expected):
    parts = {
        name: QnADataModule(train=[(f"{name} {number}", "yes") for number in range(size)], val_fraction=0)
        for name, size in (("a", 96), ("b", 24))
    }
    data = MixtureDataModule(parts, tokenizer=T5Mixture(models["t5"]).tokenizer, global_batch_size=40, **shares)
    data.load("fit")
    batches = list(data.train_dataloader())
    drawn = Counter((example.part, example.text) for batch in batches for example in batch.examples)
    assert all(text.startswith(name) for name, text in drawn)
    assert all({example.part for example in batch.examples} == {"a", "b"} for batch in batches)
    assert data.passes(step=3) == pytest.approx({"a": 120 * expected / 96, "b": 120 * (1 - expected) / 24})
    for name, passes in data.passes(step=3).items():
        counts = [count for (of_part, _), count in drawn.items() if of_part == name]
        assert sum(counts) == pytest.approx(passes * len(parts[name].splits["train"].examples))
        assert max(counts) == math.ceil(passes - 1e-9)


@pytest.mark.report
def test_the_saved_model_answers_with_each_parts_prefix_and_generation_settings(models, capsys):
    generation = {"romanian": {"num_beams": 2, "no_repeat_ngram_size": 1}}
    options = {"model__part_generation": generation, "model__max_new_tokens": ..., "trainer__max_steps": 2}
    run("fit", *mixture(models, three_parts(), **options))
    said = capsys.readouterr().out
    assert "eval_romanian_bleu" in said
    assert "Training has passed over this part" in said
    assert "eval_trivia_exact_match" in Path("run/report.html").read_text()

    module = TextModule.load_from_checkpoint("run/checkpoints/best.ckpt").eval()
    predictor = endpoint.model_fn("run/model")
    write_csv("new.csv", [("id", "words"), *enumerate(TEXTS)])
    for name, key, prefix, settings in (
        ("trivia", "answer", "trivia: ", {"max_new_tokens": 3}),
        ("romanian", "translation", "translate English to Romanian: ", {"max_new_tokens": 7, **generation["romanian"]}),
    ):
        inputs = module.tokenizer([prefix + text for text in TEXTS], return_tensors="pt", padding=True)
        with torch.no_grad():
            expected = list(map(predictor.handler.decode, module.model.generate(**inputs, **settings).tolist()))
        request = endpoint.input_fn(json.dumps({"inputs": TEXTS, "part": name}), None)
        assert endpoint.predict_fn(request, predictor)[key] == expected
        answers = [module.predict_texts(TEXTS, part=name), lit_runner.load("run").predict(TEXTS, part=name)]
        source = [f"--data.part={name}", "--data.predict=new.csv", "--data.input_column=words", "--output=out.jsonl"]
        for config in (["--config=run/config.yaml"], ["--config=mixture", "--model.pretrained=run/model"]):
            run("predict", *config, *source, "--trainer.precision=32-true")
            answers.append(read_jsonl("out.jsonl"))
        for records in answers:
            assert [(record["part"], record["prediction"]) for record in records] == [(name, each) for each in expected]

    for body in ({"inputs": "a"}, {"inputs": "a", "part": "trivial"}):
        with pytest.raises(RequestError, match="one of romanian, text, trivia"):
            endpoint.predict_fn(endpoint.input_fn(json.dumps(body), None), predictor)
    with pytest.raises(ModelError, match="one of romanian, text, trivia"):
        module.predict_texts(TEXTS)
    wrong_part = ["predict", "--config=run/config.yaml", "--data.part=trivial", "--data.predict=new.csv"]
    assert "Choose from romanian, text, trivia" in refusal(capsys, *wrong_part)


def test_an_engine_answers_for_each_part_as_the_folder_does(models):
    pytest.importorskip("ctranslate2")
    run("fit", *mixture(models, three_parts(), model__max_new_tokens=..., trainer__max_steps=2))
    run("export", "run", "engine", "--format=ctranslate2")
    for name in ("trivia", "romanian"):
        ours, engines = (lit_runner.load(folder).predict(TEXTS, part=name) for folder in ("run", "engine"))
        assert [record["prediction"] for record in ours] == [record["prediction"] for record in engines]


def test_a_later_part_may_add_characters_for_an_earlier_one(models):
    parts = {name: QnADataModule(train=[("sign", sign)], val_fraction=0) for name, sign in (("a", "x"), ("b", "{}"))}
    module = T5Mixture(models["t5"])
    MixtureDataModule(parts).prepare(module, "fit")
    assert "{" in module.backbone.characters
    assert all(each.tokenizer is module.tokenizer for each in parts.values())


def test_a_run_continues_with_its_data_in_another_place_but_not_with_another_prefix(models, capsys):
    run("fit", *mixture(models, {"trivia": part("qna")}, trainer__max_epochs=1))
    Path("moved.csv").write_text(sample_part("qna", "train").read_text())
    run("fit", *mixture(models, {"trivia": part("qna", train="moved.csv")}))
    assert record_of()["step"] == 20
    message = refusal(capsys, "fit", *mixture(models, {"trivia": part("qna", prefix="q: ")}))
    assert '--data.parts.trivia.prefix from null to "q: "' in message
    assert "moved.csv" in refusal(capsys, "test", "--config=run/config.yaml", "--output=moved.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data__weights": {"trivia": 1, "txet": 1}}, "for each of trivia, romanian, text"),
        ({"data__part": "txet"}, "txet is no part"),
        ({"model__part_generation": {"txet": {"num_beams": 2}}}, "txet is no part"),
        ({"data__test": "sample:qna"}, "Name that with --data.part"),
        ({"data__input_template": "{a}"}, "init_args of a part"),
        ({"data__parts": {"a b": {"class_path": "QnADataModule"}}}, "letters, digits"),
        ({"data__parts": {"a": {"class_path": "QnADataModule", "trian": "x"}}}, "Part a: .*trian"),
        ({"data__parts": {"a": {"class_path": "QnADataModule", "train": "absent.csv"}}}, "absent.csv"),
        ({"data__parts": {"a": {"class_path": "QnADataModule", "tokenizer": "other"}}}, "share one tokenizer"),
        ({"data__parts": {"a": {"class_path": "ClassificationDataModule"}}}, "neither a text-to-text"),
    ],
)
def test_a_mistake_is_named_before_the_model_loads(models, capsys, monkeypatch, options, message):
    monkeypatch.setattr(T5Mixture, "build_model", lambda self: pytest.fail("the model was loaded"))
    with pytest.raises(ValueError, match=message):
        raise ValueError(refusal(capsys, "fit", *mixture(models, three_parts(), **options)))


def test_parts_that_need_different_tokenizers_are_refused(models):
    other = SpanCorruptionDataModule(train="sample:mlm", tokenizer=T5Mixture(models["mbart25"]).tokenizer)
    with pytest.raises(DataError, match=r"Part text: .* another tokenizer"):
        MixtureDataModule({"text": other}).prepare(T5Mixture(models["t5"]), "fit")
    with pytest.raises(DataError, match="different languages"):
        MixtureDataModule({"a": TranslationDataModule(train="sample:translation")}).prepare(
            T5Mixture(models["mbart25"]), "fit"
        )


def test_no_base_class_knows_of_mixtures():
    for name in ("datamodules/base.py", "lit_models/base.py", "lit_models/seq2seq.py"):
        assert not re.search(r"(?i)mixture|\.parts?\b|[\"']parts?[\"']", (ROOT / name).read_text()), name


def test_a_flag_changes_one_option_of_a_part(models, capsys):
    def printed(*args):
        assert exit_status("fit", *mixture(models, three_parts()), *args, "--print_config") == 0
        return yaml.safe_load(capsys.readouterr().out)["data"]["init_args"]["parts"]

    expected = three_parts()
    expected["text"]["init_args"] |= {"objective": "ul2", "max_input_length": 48}
    expected["trivia"]["init_args"]["prefix"] = "ask: "
    changes = ["--data.parts.text.init_args.objective", "ul2", "--data.parts.text.max_input_length=48"]
    assert printed(*changes, "--data.parts.trivia.prefix=ask: ") == expected
    misspelled = ["fit", *mixture(models, three_parts()), "--data.parts.txet.objective=ul2"]
    assert "txet is no part. Choose from trivia, romanian, text" in refusal(capsys, *misspelled)


@pytest.mark.parametrize("stage", ["fit", "validate"])
def test_a_row_is_seen_if_another_part_trains_on_its_input(models, stage):
    rows = [(f"question {number}", "yes") for number in range(20)]
    parts = {"a": QnADataModule(train=rows, val_fraction=0.3), "b": QnADataModule(train=rows[:10], val_fraction=0)}
    data = MixtureDataModule(parts)
    data.prepare(T5Mixture(models["t5"]), stage)
    examples = [example for batch in data.val_dataloader() for example in batch.examples]
    seen = {example.text for example in examples if example.seen}
    assert seen == {example.text for example in examples} & {question for question, _ in rows[:10]}
    assert 0 < len(seen) < len(examples)
    assert f"Part a: val: {len(seen)} of 6 rows have an input that another part trains on." in data.warnings
    assert not [warning for warning in data.warnings if "training loss picks" in warning]


@pytest.fixture(scope="module")
def _original_run(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    options = {"trainer__max_steps": 3, "val_every_n_steps": 1, "model__max_new_tokens": ...}
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        for target, stand_in in NO_PICTURES.items():
            patch.setattr(target, stand_in)
        parts = three_parts() | {
            "again": part("translation", prefix="again: ", max_target_length=2, long_inputs="truncate")
        }
        run("fit", *mixture(models, parts, model__mask_heads="{encoder: {0: [1]}}", **options))
    return folder / "run"


@pytest.fixture
def mixed_run(_original_run):
    """Copies in a finished `run` with a masked head. It has one part of QnA, one of text and two of translation."""
    shutil.copytree(_original_run, "run")


def test_runs_are_compared_in_each_part_by_its_own_score(models, mixed_run):
    def compared(other):
        comparisons = compare_groups([read_run("run")], [read_run(other)])
        return {comparison.title.partition(", ")[2]: comparison.evidence.split()[0] for comparison in comparisons}

    scores = {"part again": "bleu", "part romanian": "bleu", "part text": "text_loss", "part trivia": "exact_match"}
    assert compared("run") == {"": "loss"} | scores
    shutil.copytree("run", "partial")
    for path in Path("partial/samples").glob("*-part-text.parquet"):  # It then shares no chunk, as with other noise.
        shutil.copy(path.with_name(path.name.replace("text", "trivia")), path)
    assert compared("partial").keys() == scores.keys()
    run("fit", *task("qna", models, run_dir="alone", trainer__max_steps=1))
    assert compared("alone") == {"part trivia": "exact_match"}
    kept_steps = {int(path.stem.split("-")[1]) for path in Path("run/samples").glob("*.parquet")}
    assert kept_steps == {3, record_of()["best"]["step"]}


def test_after_a_test_of_one_part_the_report_still_leads_with_the_others(mixed_run):
    write_csv("new.csv", [("question", "answer"), (TEXTS[0], "Norway")])
    run("test", "--config=run/config.yaml", "--data.part=trivia", "--data.test=new.csv")
    titles = [headline.title for headline in headlines(read_run("run"))]
    assert titles[:2] == ["test_trivia_exact_match on new.csv (--data.part trivia)", "eval_again_bleu"]
    assert "eval_trivia_exact_match" not in titles


def test_the_mask_and_the_base_that_a_checkpoint_keeps_are_no_changes(mixed_run):
    run("validate", "--config=mixture", "--run_dir=run", *flags(data__parts={"text": part("mlm")}, data__part="text"))
    (record,) = read_run("run").later
    assert not [change for change in record.changes if "mask_heads" in change or "pretrained" in change]


def test_a_single_task_answers_as_its_only_part_does_and_stops_without_one(mixed_run, capsys):
    Path("new.txt").write_text("\n".join(TEXTS))
    args = ["--model.pretrained=run/model", "--data.predict=new.txt", "--output=out.jsonl"]
    run("predict", "--config=qna", *args)
    expected = lit_runner.load("run").predict(TEXTS, part="trivia")
    assert [record | {"part": "trivia"} for record in read_jsonl("out.jsonl")] == close_to(expected)
    assert "several parts for translation: again, romanian" in refusal(capsys, "predict", "--config=translation", *args)
    assert "no part for summarization" in refusal(capsys, "predict", "--config=summarization", *args)
