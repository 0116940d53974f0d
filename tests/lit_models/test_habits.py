"""What people do with any LightningModule. The control is a plain one, around the same transformers model."""

import copy
import inspect
from dataclasses import replace
from pathlib import Path

import lightning
import pytest
import torch
import transformers as hf
from lightning.pytorch import callbacks as stock
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

from callbacks import BestCheckpoint, Samples, Throughput
from datamodules import ClassificationDataModule, DataError, MaskedTextDataModule, QnADataModule, RegressionDataModule
from lit_models import (
    T5MLM,
    BertClassifier,
    BertMLM,
    EncoderModule,
    ModelError,
    Regressor,
    Seq2SeqModule,
    T5QnA,
    TextModule,
)
from lit_models.metrics.table import BatchOutputs
from tests.support import ROOT, Crash, Interrupt, Recorder, trainer

TEXTS = [f"{'the river and the sea ' * (n % 4)}question {n}" for n in range(22)]
ROWS = [{"text": text, "label": "abc"[n % 3]} for n, text in enumerate(TEXTS)]
NAMES = ["a", "b", "c"]
STEADY = {"dropout": 0.0, "eps": 1e-3, "schedule": "constant", "lr": 0.003}


def classifier(models, cls=BertClassifier, **options):
    return cls(models["bert"], **STEADY | options)


def data(**options):
    return ClassificationDataModule(**{"train": ROWS, "val": ROWS[:7], "global_batch_size": 4} | options)


class Plain(lightning.LightningModule):
    def __init__(self, module):
        super().__init__()
        self.model, self.lr, self.losses = copy.deepcopy(module.model), module.lr, []

    def training_step(self, batch, batch_idx):
        self.losses.append((loss := self.model(**batch).loss).item())
        return loss

    def configure_optimizers(self):
        trained = [each for each in self.parameters() if each.requires_grad]
        return torch.optim.AdamW(trained, lr=self.lr, eps=1e-3, weight_decay=0)


class Logged(lightning.Callback):
    def __init__(self, name="train_loss"):
        self.name, self.values = name, {}

    def on_train_batch_start(self, trainer, *_):
        if self.name in trainer.callback_metrics:
            self.values[trainer.global_step] = float(trainer.callback_metrics[self.name])

    on_train_end = on_train_batch_start


def fit(module, *loaders, callbacks=(), ckpt_path=None, **options):
    """The losses that it logs."""
    logged = Logged()
    saves = any(isinstance(each, stock.Checkpoint) for each in callbacks)
    defaults = {"max_epochs": 2, "log_every_n_steps": 1, "enable_checkpointing": saves}
    run = trainer(callbacks=[*callbacks, logged], **defaults | options)
    run.fit(module, *loaders, ckpt_path=ckpt_path)
    return list(logged.values.values())


def loader(module, texts=TEXTS, **options):
    tokenizer = module.tokenizer
    if isinstance(module, T5QnA):
        rows = [dict(tokenizer(text, text_target="water " * (1 + len(text) % 3))) for text in texts]
        return DataLoader(rows, 4, collate_fn=hf.DataCollatorForSeq2Seq(tokenizer, module.model), **options)
    label = (lambda n: n / 7) if isinstance(module, Regressor) else (lambda n: n % 3)
    rows = [dict(tokenizer(text), label=label(TEXTS.index(text))) for text in texts]
    return DataLoader(rows, 4, collate_fn=hf.DataCollatorWithPadding(tokenizer), **options)


def in_our_order(module, **options):
    """A plain loader with the examples that the data module gives each step."""
    recorder = Recorder()
    fit(copy.deepcopy(module), data(), callbacks=[recorder], max_epochs=1, **options)
    return loader(module, [text for step in recorder.steps.values() for text in step])


def assert_same_weights(ours, theirs, atol=2e-5):
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict(), atol=atol, rtol=0)


def each_kind(models, name):
    if name == "classification":
        return classifier(models, label_names=NAMES)
    return T5QnA(models["t5"], max_new_tokens=3, **STEADY) if name == "qna" else classifier(models, Regressor)


KINDS = pytest.mark.parametrize("name", ["classification", "qna", "regression"])


@KINDS
@pytest.mark.parametrize("accumulation", [1, 4])
def test_a_loader_of_ones_own_trains_as_a_plain_module_does_in_its_own_order_and_is_packed(models, name, accumulation):
    ours, widths = each_kind(models, name), []
    plain = Plain(ours)
    seen = stock.LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: widths.append(len(batch.inputs.ids)))
    torch.manual_seed(1)
    losses = fit(ours, loader(ours, shuffle=True), callbacks=[seen, Throughput()], accumulate_grad_batches=accumulation)
    torch.manual_seed(1)
    fit(plain, loader(ours, shuffle=True), accumulate_grad_batches=accumulation)
    assert_same_weights(ours, plain, 1e-4)
    steps = [step for epoch in torch.tensor(plain.losses).view(2, -1) for step in epoch.split(accumulation)]
    assert losses == pytest.approx([float(step.mean()) for step in steps], abs=1e-4)
    assert max(widths) < 4


@KINDS
def test_a_loader_of_ones_own_is_scored_and_predicted_for(models, name):
    module = each_kind(models, name)
    fit(module, loader(module), loader(module), callbacks=[BestCheckpoint("saved"), Samples(dirpath="samples")])
    (scores,) = trainer().validate(module, loader(module, TEXTS[:4]), verbose=False)
    expected = module.eval()(**next(iter(loader(module)))).loss.item()
    assert scores["eval_loss"] == pytest.approx(expected, abs=1e-5)
    records = [record for batch in trainer().predict(module, loader(module)) for record in batch]
    assert [record["index"] for record in records] == list(range(22))
    direct = module.predict_texts(TEXTS)
    assert [each["prediction"] for each in records] == pytest.approx([each["prediction"] for each in direct], abs=1e-4)


def test_with_a_loader_of_ones_own_a_resume_at_an_epochs_end_is_exact_dropout_included(models):
    whole, resumed = (classifier(models, label_names=NAMES, dropout=0.2, schedule="linear") for _ in range(2))
    fit(
        whole,
        loader(whole),
        callbacks=[stock.ModelCheckpoint("saved", "{epoch}", save_top_k=-1)],
        enable_checkpointing=True,
    )
    fit(resumed, loader(whole), ckpt_path="saved/epoch=0.ckpt")
    assert_same_weights(whole, resumed, 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda batch: tuple(batch.values()), "is a tuple"),
        (lambda batch: {"text": ["a"]}, "has text"),
        (lambda batch: {"input_ids": batch["input_ids"]}, "no labels"),
        (lambda batch: {**batch, "labels": batch["labels"] + 1}, "one id below 3"),
        (lambda batch: {**batch, "labels": batch["labels"] / 2}, "one id below 3"),
        (lambda batch: {**batch, "position_ids": batch["input_ids"]}, "position_ids"),
    ],
)
def test_a_batch_that_cannot_be_packed_is_refused(models, change, cause):
    module = classifier(models, label_names=NAMES)
    with pytest.raises(ModelError, match=cause):
        fit(module, DataLoader([change(next(iter(loader(module))))], None, collate_fn=lambda batch: batch))


def test_labels_padded_with_the_pad_token_and_unknown_classes_are_refused(models):
    module = each_kind(models, "qna")
    batch = module.tokenizer(TEXTS[:2], text_target=["a", "water water"], padding=True, return_tensors="pt")
    with pytest.raises(ModelError, match="-100"):
        fit(module, DataLoader([batch], None))
    with pytest.raises(ModelError, match="label_names"):
        fit(module := classifier(models), loader(module))


def test_a_regressor_called_as_a_transformers_model_answers_in_the_targets_units(models):
    module = classifier(models, Regressor)
    fit(module, RegressionDataModule(train=[(text, 1000 + 50 * n) for n, text in enumerate(TEXTS)], val_fraction=0))
    encoded = module.eval().tokenizer(TEXTS[:3], padding=True, return_tensors="pt")
    expected = [record["prediction"] for record in module.predict_texts(TEXTS[:3])]
    for output in (module(**encoded), module(encoded), module(encoded["input_ids"], encoded["attention_mask"])):
        assert output.logits[:, 0].tolist() == pytest.approx(expected, abs=0.01)
    assert 1000 < expected[0] < 2100


def test_texts_get_the_records_of_predict_and_leave_the_module_as_it_was(models, caplog):
    module, texts = classifier(models), [*TEXTS[:5], "", "the sea " * 99]
    with pytest.raises(ModelError, match="no head that is trained"):
        classifier(models, label_names=NAMES).predict_texts(texts)
    fit(module, source := data(predict=texts))
    expected = [record for batch in trainer().predict(module, source) for record in batch]
    caplog.clear()
    for ours, theirs in zip(module.predict_texts(texts, batch_size=3), expected, strict=True):
        assert ours | {"index": theirs["index"]} == pytest.approx(theirs, abs=1e-5)
    assert "1 of 7 inputs are truncated" in caplog.text
    assert all(each.training for each in module.modules())
    assert module.predict_texts([]) == []
    for wrong, cause in (
        [["a", None], "Input 1 is None"],
        [[("a", "b")], "takes texts"],
        [{"text": ["a"]}, "no table"],
    ):
        with pytest.raises(ModelError, match=cause):
            module.predict_texts(wrong)
    with pytest.raises(ModelError, match="predict_texts"):
        module(texts)


def test_a_model_folder_brings_its_prefix_to_predict_texts(models):
    module = T5QnA(models["t5"], lr=0.01)
    fit(module, QnADataModule(train={"input": TEXTS, "target": TEXTS}, prefix="the sea: ", max_target_length=5))
    module.save_pretrained("saved")
    again, seen = T5QnA("saved"), []
    again.model.encoder.register_forward_pre_hook(
        lambda _, __, given: seen.append(given["input_ids"]), with_kwargs=True
    )
    assert again.predict_texts("question 1") == module.predict_texts(["question 1"])
    assert again.tokenizer.decode(seen[0][0]).startswith("the sea: question 1")


@pytest.mark.parametrize("how", ["hparams", "attribute"])
def test_a_rate_that_is_set_after_construction_is_used(models, how):
    ours = classifier(models, label_names=NAMES)
    plain, batches = Plain(ours), in_our_order(ours)
    (ours.hparams if how == "hparams" else ours).lr = 0.01
    plain.lr = 0.01
    fit(ours, data(), max_epochs=1)
    fit(plain, batches, max_epochs=1)
    assert_same_weights(ours, plain, 1e-4)
    ours.hparams.dropout = 0.5
    with pytest.raises(ModelError, match="dropout cannot change"):
        fit(ours, data())


@pytest.mark.parametrize("limit", [{"max_epochs": 4}, {"max_steps": 9}])
@pytest.mark.parametrize("how", ["tuner", "callback"])
def test_lr_find_sets_the_rate_and_leaves_no_other_trace(models, how, limit):
    ours, search = classifier(models, schedule="linear", dropout=0.1), {"max_lr": 1e9, "early_stop_threshold": None}
    finder = [stock.LearningRateFinder(num_training_steps=30, **search)] * (how == "callback")
    logged = Logged()
    run = trainer(
        callbacks=[*finder, BestCheckpoint("saved"), logged], enable_checkpointing=True, log_every_n_steps=1, **limit
    )
    if how == "tuner":
        assert Tuner(run).lr_find(ours, data(), num_training=30, **search).suggestion() == ours.hparams.lr
        ours.lr = 0.002
    else:
        finder[0].optimal_lr, found = None, finder[0].lr_find
        finder[0].lr_find = lambda *args: (found(*args), setattr(ours, "lr", 0.002))
    run.fit(ours, data())
    fresh = classifier(models, schedule="linear", dropout=0.1, lr=0.002)
    assert list(logged.values.values()) == pytest.approx(fit(fresh, data(), **{"max_epochs": -1} | limit), abs=1e-6)
    assert_same_weights(ours, fresh, 1e-6)


def test_lr_find_draws_the_curve_of_a_plain_module(models):
    ours = classifier(models, label_names=NAMES)
    found = [
        Tuner(trainer(max_epochs=9)).lr_find(each, loader(ours), num_training=15, max_lr=0.01)
        for each in (Plain(ours), ours)
    ]
    assert found[1].results["loss"] == pytest.approx(found[0].results["loss"], abs=1e-4)


def test_scale_batch_size_finds_the_largest_that_fits_and_the_run_has_it(models):
    class Small(BertClassifier):
        def training_loss(self, batch):
            if len(batch.examples) > 10:
                raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
            return super().training_loss(batch)

    ours, source, run = classifier(models, Small), data(), trainer(max_epochs=2)
    assert Tuner(run).scale_batch_size(ours, datamodule=source) == source.global_batch_size == 8
    run.fit(ours, source)
    fit(fresh := classifier(models), data(global_batch_size=8))
    assert_same_weights(ours, fresh, 0)


def test_a_batch_size_of_a_subclasss_own_is_left_to_it():
    class PerDevice(QnADataModule):
        def __init__(self, batch_size):
            super().__init__(global_batch_size=4 * batch_size)
            self.batch_size = batch_size

    assert PerDevice(2).global_batch_size == 8


@pytest.mark.parametrize("own_loader", [False, True])
def test_the_loss_of_an_overridden_training_step_is_the_one_that_is_logged(models, own_loader):
    class Own(BertClassifier):
        def training_step(self, batch, batch_idx):
            return self(**batch).loss if own_loader else torch.nn.functional.cross_entropy(self(batch), batch.labels)

    ours = classifier(models, Own, label_names=NAMES)
    plain, batches = Plain(ours), in_our_order(classifier(models, label_names=NAMES))
    losses = fit(ours, batches if own_loader else data(), max_epochs=1)
    fit(plain, batches, max_epochs=1)
    assert losses == pytest.approx(plain.losses, abs=1e-4)


def test_a_step_that_returns_no_loss_logs_none_and_one_that_validates_by_itself_is_weighed_by_examples(models):
    class Manual(BertClassifier):
        def training_step(self, batch, batch_idx):
            self.manual_backward(self.training_loss(batch))
            self.optimizers().step()
            self.optimizers().zero_grad()

        def validation_step(self, batch, batch_idx):
            self.log("size", float(len(batch.examples)))

    module = classifier(models, Manual)
    module.automatic_optimization = False
    (run := trainer(max_epochs=1, log_every_n_steps=1, callbacks=[Samples()])).fit(module, data())
    assert not {"train_loss", "train_epoch_loss", "eval_loss"} & run.callback_metrics.keys()
    assert float(run.callback_metrics["size"]) == pytest.approx((4 * 4 + 3 * 3) / 7)


def test_overfit_batches_repeats_one_batch_as_a_plain_module_does(models):
    ours = classifier(models, label_names=NAMES)
    plain, batches = Plain(ours), in_our_order(ours)
    losses = fit(ours, data(), overfit_batches=1, max_epochs=5)
    fit(plain, batches, overfit_batches=1, max_epochs=5)
    assert losses == pytest.approx(plain.losses, abs=1e-4)


def test_the_accumulation_scheduler_grows_the_batch_and_resumes_exactly(models):
    def growing():
        return [stock.GradientAccumulationScheduler({1: 2, 2: 4}), recorder]

    ours, recorder = classifier(models, schedule="linear"), Recorder()
    losses = fit(ours, data(), callbacks=growing(), max_epochs=3)
    assert [len(step) for step in recorder.steps.values()] == [4, 4, 4, 4, 4, 2, 8, 8, 6, 16, 6]
    (plain := trainer(max_epochs=3, callbacks=growing()[:1])).fit(Plain(ours), loader(ours))
    assert plain.global_step == ours.steps.total == len(losses)
    saver = {"max_epochs": 3, "enable_checkpointing": True}
    with pytest.raises(Crash):
        stops = [BestCheckpoint("saved", every_n_steps=1), Interrupt(9, how="crash")]
        fit(classifier(models, schedule="linear"), data(), callbacks=[*growing(), *stops], **saver)
    fit(
        resumed := classifier(models, schedule="linear"),
        data(),
        callbacks=growing(),
        ckpt_path="saved/last.ckpt",
        **saver,
    )
    assert_same_weights(ours, resumed, 0)

    first, second = classifier(models), classifier(models)
    doubled = fit(first, data(), callbacks=[stock.GradientAccumulationScheduler({0: 2})])
    assert doubled == pytest.approx(fit(second, data(global_batch_size=8)), abs=1e-5)
    assert_same_weights(first, second)
    meddling = stock.LambdaCallback(on_train_epoch_end=lambda run, _: setattr(run, "accumulate_grad_batches", 2))
    with pytest.raises(DataError, match="GradientAccumulationScheduler"):
        fit(classifier(models), data(), callbacks=[meddling])


@pytest.mark.parametrize("name", ["bert", "roberta", "distilbert"])
def test_parameters_can_be_frozen_before_the_classes_are_known(models, name):
    early, late = BertClassifier(models[name], **STEADY), BertClassifier(models[name], label_names=NAMES, **STEADY)
    for module in (early, late):
        for key, parameter in module.named_parameters():
            parameter.requires_grad = "embeddings" not in key
    held, before = list(early.parameters()), early.model.get_input_embeddings().weight.clone()
    for module in (early, late):
        fit(module, data())
    assert_same_weights(early, late, 0)
    assert all(own is kept for own, kept in zip(early.parameters(), held, strict=True))
    assert early.model.get_input_embeddings().weight.equal(before)
    early.save_pretrained("saved")
    assert list(hf.AutoModelForSequenceClassification.from_pretrained("saved").config.id2label.values()) == NAMES


def test_a_module_has_its_weights_for_whoever_asks(models):
    assert T5QnA(models["t5"]).state_dict()
    assert next(T5QnA(models["t5"]).double().parameters()).dtype == torch.float64
    assert not T5QnA(models["t5"]).eval().model.training
    (frozen := T5QnA(models["t5"])).freeze()
    with pytest.raises(ModelError, match="frozen"):
        fit(frozen, QnADataModule(train="sample:qna"))


def test_a_base_weight_that_is_unfrozen_under_lora_is_saved(models):
    module = classifier(models, lora_rank=2)
    module.model.get_input_embeddings().requires_grad_(True)
    fit(module, data(), callbacks=[BestCheckpoint("saved")], enable_checkpointing=True)
    assert_same_weights(module, TextModule.load_from_checkpoint("saved/last.ckpt"), 0)


class Thaw(stock.BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.model.base_model)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.model.base_model, optimizer, lr=0.001)
            optimizer.param_groups[-1]["weight_decay"] = 0.0


@pytest.mark.parametrize(
    "make",
    [
        Thaw,
        lambda: stock.EMAWeightAveraging(decay=0.7),
        stock.WeightAveraging,
        lambda: stock.StochasticWeightAveraging(0.001, swa_epoch_start=2, annealing_epochs=1),
    ],
)
def test_callbacks_that_change_the_weights_do_so_as_with_a_plain_module_and_resume(models, make):
    ours = classifier(models, label_names=NAMES)
    plain, saver = Plain(ours), {"max_epochs": 3, "enable_checkpointing": True}
    fit(ours, loader(ours), callbacks=[make()], max_epochs=3)
    fit(plain, loader(ours), callbacks=[make()], max_epochs=3)
    assert_same_weights(ours, plain, 1e-4)
    assert ours.model.bert.embeddings.position_ids.flatten().tolist() == list(range(64))

    saving = stock.ModelCheckpoint("saved", "{step}", every_n_train_steps=8, save_top_k=-1)
    fit(whole := classifier(models), data(), callbacks=[make(), saving], **saver)
    fit(resumed := classifier(models), data(), callbacks=[make()], ckpt_path="saved/step=8.ckpt", **saver)
    assert_same_weights(whole, resumed, 0)


def test_an_optimiser_of_ones_own_keeps_its_rates_through_a_resume(models):
    class Own(BertClassifier):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    saving = stock.ModelCheckpoint("saved", "{step}", every_n_train_steps=4, save_top_k=-1)
    losses = fit(whole := classifier(models, Own), data(), callbacks=[saving], enable_checkpointing=True)
    resumed = classifier(models, Own)
    assert fit(resumed, data(), ckpt_path="saved/step=4.ckpt") == losses[4:]
    assert_same_weights(whole, resumed, 0)


def test_a_second_fit_goes_on_with_the_same_trainer_and_starts_anew_with_another(models, caplog):
    recorder, whole, source = Recorder(), Recorder(), data()
    fit(classifier(models), source, callbacks=[whole])
    saver, module = BestCheckpoint("saved"), classifier(models)
    run = trainer(max_steps=4, callbacks=[recorder, saver], enable_checkpointing=True)
    run.fit(module, source)
    run.fit_loop.epoch_loop.max_steps = 12
    run.fit(module, source)
    assert recorder.steps == whole.steps

    other = BertClassifier(models["roberta"], label_names=NAMES[::-1])  # Other tokens, and other ids.
    reused = fit(other, source, callbacks=[saver], enable_checkpointing=True, max_epochs=1)
    assert reused == fit(BertClassifier(models["roberta"], label_names=NAMES[::-1]), data(), max_epochs=1)
    assert TextModule.load_from_checkpoint("saved/best.ckpt").model.config.model_type == "roberta"
    assert TextModule.load_from_checkpoint("saved/earlier-1/best.ckpt").model.config.model_type == "bert"
    assert "are now in saved/earlier-1" in caplog.text
    with pytest.raises(DataError, match="another tokenizer"):
        fit(other, data(tokenizer=module.tokenizer))


def test_early_stopping_and_model_checkpoint_see_the_scores(models):
    saving = stock.ModelCheckpoint("saved", monitor="eval_loss")
    run = trainer(
        max_epochs=9,
        callbacks=[stock.EarlyStopping("eval_acc", mode="max", patience=2), saving],
        enable_checkpointing=True,
    )
    run.fit(classifier(models, lr=0.0), data())
    assert run.current_epoch == 3
    assert run.validate(ckpt_path="best", datamodule=data(), verbose=False)[0]["eval_loss"] == pytest.approx(
        float(saving.best_model_score)
    )


class Writer(stock.BasePredictionWriter):
    def write_on_batch_end(self, trainer, module, records, *_):
        Path("written").write_text(records[0]["prediction"])


def test_the_callbacks_that_only_watch_change_nothing(models):
    watching = [
        stock.RichProgressBar(), stock.RichModelSummary(), stock.LearningRateMonitor("step", True, True),
        stock.DeviceStatsMonitor(), stock.Timer("00:01:00:00"), stock.SpikeDetection(atol=9), Writer(),
        stock.ThroughputMonitor(lambda batch: len(batch.examples), window_size=2), stock.OnExceptionCheckpoint("."),
    ]  # fmt: skip
    shown = {"enable_progress_bar": True, "enable_checkpointing": True, "logger": CSVLogger("logs")}
    expected = fit(classifier(models), data())
    module = classifier(models)
    assert fit(module, data(), callbacks=watching, **shown) == expected
    assert (
        fit(classifier(models), data(), callbacks=[stock.TQDMProgressBar(), stock.ModelSummary()], **shown) == expected
    )
    columns = Path("logs/lightning_logs/version_0/metrics.csv").read_text().partition("\n")[0]
    assert all(name in columns for name in ("lr-AdamW", "cpu_percent", "samples_per_sec", "eval_acc"))
    trainer(callbacks=[Writer()]).predict(module, data(predict=TEXTS))
    assert Path("written").read_text() in NAMES


@pytest.mark.parametrize(
    "options",
    [
        {"barebones": True, "log_every_n_steps": None},
        {"deterministic": "warn", "benchmark": False, "detect_anomaly": True, "sync_batchnorm": True},
        {"reload_dataloaders_every_n_epochs": 1, "use_distributed_sampler": False, "inference_mode": False},
        {
            "num_sanity_val_steps": 2,
            "min_epochs": 1,
            "min_steps": 2,
            "check_val_every_n_epoch": 2,
            "profiler": "simple",
        },
        {"val_check_interval": "00:00:00:00", "limit_val_batches": 0.5, "enable_autolog_hparams": False},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_of_the_trainer_that_should_not_change_the_weights(models, options):
    fit(expected := classifier(models, dropout=0.1), data())
    try:
        fit(ours := classifier(models, dropout=0.1), data(), **options)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_same_weights(ours, expected, 0)


@pytest.mark.parametrize(
    "callbacks",
    [
        [stock.BackboneFinetuning()],
        [stock.ModelPruning("l1_unstructured")],
        [stock.StochasticWeightAveraging(0.1), BestCheckpoint()],
    ],
)
def test_callbacks_that_cannot_work_are_refused(models, callbacks):
    with pytest.raises(ModelError, match=type(callbacks[0]).__name__):
        fit(classifier(models), data(), callbacks=callbacks, enable_checkpointing=True)


def test_the_docs_name_every_callback_and_every_option_of_the_trainer():
    page = (ROOT / "docs/library.md").read_text()
    bases = {"Callback", "Checkpoint", "ProgressBar"}
    names = {*stock.__all__, *inspect.signature(lightning.Trainer).parameters} - bases
    assert {name for name in names if f"`{name}`" not in page} == set()


def test_a_heads_options_cannot_change_and_the_examples_for_specialization_can(models):
    ours = classifier(models)
    ours.hparams.top_k = 2
    with pytest.raises(ModelError, match="top_k cannot change"):
        fit(ours, data())
    (module := T5MLM(models["t5"])).hparams.specialization_examples = 0
    module.trainer = trainer()
    module.setup("validate")
    assert module.head_meter is None


@pytest.mark.parametrize(
    ("cls", "base", "data_class", "source"),
    [(T5QnA, "t5", QnADataModule, "sample:qna"), (BertMLM, "bert", MaskedTextDataModule, "sample:mlm")],
)
def test_a_loss_of_ones_own_is_not_passed_over_by_the_head_in_chunks(models, cls, base, data_class, source):
    class Doubled(cls):
        def loss_sum(self, logits, batch, label_smoothing=0.0):
            return 2 * super().loss_sum(logits, batch, label_smoothing)

    losses = []
    for module in (cls(models[base]).eval(), Doubled(models[base]).eval()):
        rows = data_class(train=source, val_fraction=0, global_batch_size=2, max_input_length=32)
        rows.prepare(module, "fit")
        batch = next(iter(rows.train_dataloader()))
        losses.append([module.training_loss(batch).item(), module.evaluate_batch(batch).loss_sum.item()])
    assert losses[1] == pytest.approx([2 * each for each in losses[0]], rel=1e-5)


def test_other_outputs_of_a_decoder_leave_the_loss_its_interval(models):
    class Copied(T5QnA):
        def evaluate_batch(self, batch):
            evaluated = super().evaluate_batch(batch)
            return replace(evaluated, outputs=evaluated.outputs.clone())

    rows = QnADataModule(val="sample:qna", max_val_examples=12)
    trainer().validate(module := Copied(models["t5"], max_new_tokens=2), rows, verbose=False)
    assert "eval_loss" in module.verdict.intervals


def test_an_evaluation_of_ones_own_may_change_the_logits(models):
    class Ordinal(BertClassifier):
        def forward(self, batch):
            return super().forward(batch)[:, :1]

        def loss_sum(self, logits, batch, label_smoothing=0.0):
            return logits.square().sum()

        def evaluate_batch(self, batch):
            value = self(batch).cpu()
            return BatchOutputs(self.loss_sum(value, batch), -(value - torch.arange(len(NAMES))).abs())

    trainer().validate(module := Ordinal(models["bert"], label_names=NAMES), data(), verbose=False)
    assert "eval_acc" in module.verdict.intervals and "eval_loss" not in module.verdict.intervals


def test_the_scores_are_those_of_the_records_and_records_of_another_form_are_refused(models):
    class AlwaysFirst(BertClassifier):
        answer = NAMES[0]

        def predict(self, batch, outputs=None):
            return [record | {"prediction": self.answer} for record in super().predict(batch, outputs)]

    module, source = AlwaysFirst(models["bert"], label_names=NAMES), data()
    (scores,) = trainer().validate(module, source, verbose=False)
    targets = [example.references[0] for batch in source.val_dataloader() for example in batch.examples]
    assert scores["eval_acc"] == pytest.approx(targets.count(NAMES[0]) / len(targets))
    module.answer = "none of them"
    with pytest.raises(ModelError, match="ClassScorer cannot score the records"):
        trainer().validate(module, source, verbose=False)


def public_names(instance):
    return {name for name in dir(instance) if not name.startswith("_")}


def test_the_base_classes_are_small(models):
    class Bare(TextModule):
        model_kind = EncoderModule.model_kind

    of_lightning, of_base = public_names(lightning.LightningModule()), public_names(Bare(models["bert"]))
    assert len(of_base - of_lightning) <= 35
    assert len(public_names(EncoderModule(models["bert"])) - of_base) <= 12
    assert len(public_names(Seq2SeqModule(models["t5"])) - of_base) <= 12
