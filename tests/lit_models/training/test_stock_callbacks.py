import inspect
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch import callbacks as stock
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

from callbacks import BestCheckpoint
from datamodules import DataError, QnADataModule
from lit_models import (
    BertClassifier,
    ModelError,
)
from tests.lit_models.habits import NAMES, TEXTS, Logged, Plain, assert_same_weights, classifier, data, fit, loader
from tests.support import ROOT, Crash, Interrupt, Recorder, trainer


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
    page = (ROOT / "docs/reference/lightning.md").read_text()
    bases = {"Callback", "Checkpoint", "ProgressBar"}
    names = {*stock.__all__, *inspect.signature(lightning.Trainer).parameters} - bases
    assert {name for name in names if f"`{name}`" not in page} == set()
