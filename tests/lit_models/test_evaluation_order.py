"""Generation batches examples of like length. Nothing that a user gets depends on it."""

import json
from dataclasses import replace
from pathlib import Path

import lightning
import pytest

from callbacks import PredictionWriter, Samples
from datamodules import QnADataModule, SpanCorruptionDataModule
from datamodules.batching import plan
from datamodules.labels.text import TextLabels
from lit_models import T5MLM, T5QnA
from tests.support import close_to, logged, read_jsonl, run, slow, task, trainer, with_callback

QUESTIONS = {"test": "sample:qna", "predict": "sample:qna", "eval_batch_size": 4}


class Places(lightning.Callback):
    seen = None

    def setup(self, trainer, module, stage):
        Places.seen = []

    def on_test_batch_start(self, trainer, module, batch, index):
        Places.seen += sorted(batch.indices)

    on_predict_batch_start = on_test_batch_start


@pytest.mark.parametrize("name", ["qna", slow("translation")])
def test_sorting_changes_no_score_and_no_line_of_the_predictions(models, monkeypatch, name):
    monkeypatch.setattr(plan, "_STEPS_SORTED_TOGETHER", 3)
    for folder in ("sorted", "plain"):
        monkeypatch.setattr(TextLabels, "generates", folder == "sorted")
        args = task(name, models, run_dir=folder, data__test=f"sample:{name}", output=f"{folder}.jsonl")
        run("test", *args, "--data.eval_batch_size=4", with_callback(Places))
        assert (Places.seen == sorted(Places.seen)) == (folder == "plain")
    assert read_jsonl("sorted.jsonl") == read_jsonl("plain.jsonl")
    assert logged("sorted", "test_loss") == pytest.approx(logged("plain", "test_loss"), rel=1e-5)


def test_predictions_that_the_trainer_returns_keep_their_order(models):
    module, data = T5QnA(models["t5"], max_new_tokens=2), QnADataModule(**QUESTIONS)
    returned = [record for batch in trainer().predict(module, data) for record in batch]
    assert [record.pop("index") for record in returned] == list(range(len(returned)))
    trainer(callbacks=[Places(), PredictionWriter("written.jsonl")]).predict(module, data, return_predictions=False)
    assert Places.seen != sorted(Places.seen)
    assert read_jsonl("written.jsonl") == close_to(returned, tolerance=2e-6)


def test_a_loader_that_the_user_takes_from_a_used_data_module_is_in_order(models):
    module, data = T5QnA(models["t5"], max_new_tokens=2), QnADataModule(**QUESTIONS)
    trainer().test(module, data, verbose=False)
    places = [place for batch in data.test_dataloader() for place in sorted(batch.indices)]
    assert places == list(range(len(data.splits["test"].examples)))


def test_a_task_that_shows_only_its_first_batch_shows_the_first_rows(models):
    module, data = T5QnA(models["t5"], max_new_tokens=2), QnADataModule(train="sample:qna", val="sample:qna")
    module.spec = replace(module.spec, predicts_every_batch=False)
    trainer(max_steps=1, val_check_interval=1, callbacks=[Samples(8, "samples")]).fit(module, data)
    followed = json.loads(Path("samples/step-1.json").read_text())["followed"]
    assert [record["index"] for record in followed] == list(range(8))


@pytest.mark.parametrize("limit", [1, 0.1])
def test_a_part_of_a_split_is_its_first_rows_and_not_its_longest(models, limit):
    tester = trainer(callbacks=[Places()], limit_test_batches=limit)
    tester.test(T5QnA(models["t5"], max_new_tokens=2), QnADataModule(**QUESTIONS), verbose=False)
    assert Places.seen == list(range(max(4, len(Places.seen))))


def test_all_records_are_written_where_a_module_gives_none_or_several_for_an_example(models):
    class Choosy(T5QnA):
        def predict_step(self, batch, batch_idx):
            records = super().predict_step(batch, batch_idx)
            return [record for record in records for _ in range(2) if record["index"] != 1]

    module, data = Choosy(models["t5"], max_new_tokens=2), QnADataModule(**QUESTIONS)
    batches = trainer(callbacks=[PredictionWriter("written.jsonl")]).predict(module, data)
    inputs = [record["input"] for batch in batches for record in batch]
    assert [record["input"] for record in read_jsonl("written.jsonl")] == inputs


def test_generation_takes_as_many_rows_as_its_budget_allows_unless_the_user_has_said_how_many(models, monkeypatch):
    monkeypatch.setattr("lit_models.handlers.batching._CACHE_BYTES", 2**20)
    module = T5QnA(models["t5"], max_new_tokens=2)
    sizes = {}
    for name, options in (("free", {"global_batch_size": 4}), ("given", {"eval_batch_size": 4})):
        batches = []
        watcher = lightning.pytorch.callbacks.LambdaCallback(
            on_predict_batch_start=lambda *args, batches=batches: batches.append(args[2])
        )
        data = QnADataModule(predict="sample:qna", **options)
        trainer(callbacks=[watcher, PredictionWriter(f"{name}.jsonl")]).predict(module, data, return_predictions=False)
        sizes[name] = [(len(batch.examples), batch.inputs.longest) for batch in batches]
    assert all(rows <= module.needs().generated_rows(longest) for rows, longest in sizes["free"])
    assert 4 < sizes["free"][0][0] < sizes["free"][-2][0]
    assert max(sizes["given"])[0] == 4
    assert read_jsonl("free.jsonl") == close_to(read_jsonl("given.jsonl"))


def test_a_pretrained_t5_fills_gaps_in_batches_by_the_budget_too(models):
    Path("gaps.txt").write_text("".join(f"The river {number} <extra_id_0> the sea.\n" for number in range(12)))
    sizes = []
    watcher = lightning.pytorch.callbacks.LambdaCallback(
        on_predict_batch_start=lambda *args: sizes.append(len(args[2].examples))
    )
    data = SpanCorruptionDataModule(predict="gaps.txt", global_batch_size=4)
    trainer(callbacks=[watcher]).predict(T5MLM(models["t5"], max_new_tokens=2), data, return_predictions=False)
    assert sizes == [12]
