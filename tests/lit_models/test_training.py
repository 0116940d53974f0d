"""The modules under a stock trainer, without the runner."""

import math
import shutil
from pathlib import Path

import lightning
import pytest
import sacrebleu
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from datamodules import ClassificationDataModule, DataError, QnADataModule, SpanCorruptionDataModule
from lit_models import T5MLM, BertClassifier, ModelError, T5QnA, TextModule
from lit_models.metrics.answers import exact_match, word_f1
from lit_models.metrics.translation import TranslationScorer
from tests.support import Recorder, sample_part, trainer, write_csv


class Collected(lightning.pytorch.loggers.logger.DummyLogger):
    def __init__(self):
        super().__init__()
        self.rows = {}

    def log_metrics(self, metrics, step=None):
        self.rows.setdefault(step, {}).update(metrics)

    def series(self, name):
        return [row[name] for row in self.rows.values() if name in row]


def questions(**options):
    return QnADataModule(**{"train": sample_part("qna", "train"), "val_fraction": 0, "global_batch_size": 4} | options)


def test_dropout_is_on_in_training_and_off_in_validation(models):
    write_csv("one.csv", [("text", "label"), ("where is my parcel", "a")])
    log = Collected()
    for epochs, start in ((3, None), (6, "three.ckpt")):
        module = BertClassifier(models["bert"], dropout=0.5, lr=0.0, label_names=["a", "b"])
        run = trainer(max_epochs=epochs, logger=log, log_every_n_steps=1)
        run.fit(module, ClassificationDataModule(train="one.csv", val="one.csv"), ckpt_path=start)
        run.save_checkpoint("three.ckpt")
    assert len(set(log.series("train_loss"))) == 6
    assert len(log.series("eval_loss")) == 6
    assert len(set(log.series("eval_loss"))) == 1


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [0, 0.5, 1, 1, 1, 1]),
        ("linear", [0, 0.5, 1, 0.75, 0.5, 0.25]),
        ("cosine", [0, 0.5, 1, 0.8536, 0.5, 0.1464]),
        ("noam", [0, 0.5, 1, math.sqrt(2 / 3), math.sqrt(2 / 4), math.sqrt(2 / 5)]),
    ],
)
def test_schedules_count_optimiser_steps(models, schedule, expected):
    log = Collected()
    module = T5QnA(models["t5"], lr=0.01, schedule=schedule, warmup_steps=2)
    trainer(max_steps=6, accumulate_grad_batches=2, logger=log, log_every_n_steps=1).fit(module, questions())
    assert log.series("learning_rate") == pytest.approx([0.01 * each for each in expected], abs=1e-6)
    assert list(log.rows) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("optimizer", ["adamw", "adafactor"])
@pytest.mark.parametrize("name", ["t5", "bert"])
def test_biases_and_norms_do_not_decay(models, name, optimizer):
    options = {"weight_decay": 0.1, "optimizer": optimizer}
    module = (
        T5QnA(models[name], **options) if name == "t5" else BertClassifier(models[name], label_names=[0, 1], **options)
    )
    groups = module.optimization.build_optimizer(module.model, fused=True).param_groups
    decay = {id(parameter): group["weight_decay"] for group in groups for parameter in group["params"]}
    for key, parameter in module.model.named_parameters():
        assert decay[id(parameter)] == (0 if "bias" in key or "norm" in key.lower() else 0.1), key


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("algorithm", ["norm", "value"])
def test_clipping_works_with_the_fused_optimiser(models, algorithm, precision):
    module = T5QnA(models["t5"])
    run = trainer(max_steps=1, gradient_clip_val=0.001, gradient_clip_algorithm=algorithm, precision=precision)
    run.fit(module, questions())
    (optimizer,) = run.optimizers
    assert optimizer.defaults["fused"]
    # After one step Adam's first moment is a tenth of the gradient that it was given.
    gradient = 10 * torch.cat([state["exp_avg"].flatten() for state in optimizer.state.values()])
    assert float(gradient.norm() if algorithm == "norm" else gradient.abs().max()) == pytest.approx(0.001, rel=1e-3)
    assert run.callback_metrics["grad_norm"] > 0.1


def test_train_loss_is_the_mean_over_the_targets_since_the_last_log(models):
    write_csv("rows.csv", [("question", "answer"), ("one?", "a"), ("two?", "water " * 30), ("three?", "the sea")])
    module, data = (
        T5QnA(models["t5"], lr=0.0, dropout=0.0, max_new_tokens=1),
        questions(train="rows.csv", val="rows.csv", global_batch_size=1),
    )
    run = trainer(max_epochs=1, log_every_n_steps=3)
    run.fit(module, data)
    assert float(run.callback_metrics["train_loss"]) == pytest.approx(
        float(run.callback_metrics["eval_loss"]), abs=1e-5
    )


def test_pretraining_logs_its_six_keys_and_measuring_heads_changes_no_weight(models):
    weights = []
    for examples in (0, 3):
        log, module = Collected(), T5MLM(models["t5"], specialization_examples=examples)
        data = SpanCorruptionDataModule(
            train="sample:mlm", val="sample:mlm", max_val_examples=5, max_input_length=24, global_batch_size=60
        )
        trainer(max_epochs=1, logger=log, log_every_n_steps=1).fit(module, data)
        weights.append(module.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert set(log.rows[0]) == {"eval_loss", "eval_acc", "eval_specialization_metric"}
    assert set(log.rows[max(log.rows)]) >= {*log.rows[0], "train_loss", "learning_rate", "train_specialization_metric"}


@pytest.mark.filterwarnings("error:.*dataloader is not resumable")
def test_a_stock_checkpoint_callback_resumes_exactly_with_another_accumulation(models):
    def fit(start, accumulation, *callbacks):
        module, recorder = T5QnA(models["t5"], dropout=0.0, lr=0.001, eps=1e-3), Recorder()
        run = trainer(
            max_epochs=2,
            accumulate_grad_batches=accumulation,
            callbacks=[recorder, *callbacks],
            enable_checkpointing=bool(callbacks),
        )
        run.fit(module, questions(), ckpt_path=start)
        return module.state_dict(), {step: sorted(texts) for step, texts in recorder.steps.items()}

    weights, steps = fit(None, 1, ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=1))
    for step in (3, 10, 13):
        resumed_weights, resumed_steps = fit(f"saved/step={step}.ckpt", 3)
        assert resumed_steps == {number: texts for number, texts in steps.items() if number > step}
        torch.testing.assert_close(resumed_weights, weights, atol=1e-5, rtol=0)
    with pytest.raises(DataError, match="global_batch_size"):
        trainer(max_epochs=2).fit(T5QnA(models["t5"]), questions(global_batch_size=5), ckpt_path="saved/step=3.ckpt")


def test_limit_train_batches_shortens_the_epoch_by_whole_steps(models):
    recorder = Recorder()
    trainer(max_epochs=2, limit_train_batches=5, accumulate_grad_batches=2, callbacks=[recorder]).fit(
        T5QnA(models["t5"]), questions()
    )
    assert [len(texts) for texts in recorder.steps.values()] == [4] * 6


def test_a_checkpoint_made_in_python_loads_as_its_own_class_without_its_base(models):
    base = Path(shutil.copytree(models["flan"], "base"))
    module, run = T5QnA(base, num_beams=2), trainer(max_steps=2)
    run.fit(module, questions(tokenizer=module.tokenizer))
    run.save_checkpoint("made.ckpt")
    shutil.rmtree(base)
    assert torch.load("made.ckpt", weights_only=True)["lit_text"]["format"] == 1
    loaded = TextModule.load_from_checkpoint("made.ckpt")
    assert (type(loaded), loaded.num_beams, loaded.tokenizer("a river")) == (T5QnA, 2, module.tokenizer("a river"))
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
    with pytest.raises(ModelError, match="T5QnA"):
        BertClassifier.load_from_checkpoint("made.ckpt")


@pytest.mark.parametrize(
    ("prediction", "answers", "scores"),
    [
        ("beatles.", ["The Beatles", "Fab Four"], (1, 1)),
        ("fab four", ["The Beatles", "Fab Four"], (1, 1)),
        ("four tops", ["The Beatles", "Fab Four"], (0, 0.5)),
        ("", ["The Beatles"], (0, 0)),
        ("", ["A"], (0, 0)),
        ("the", ["A"], (0, 0)),
        ("a.", ["A"], (1, 1)),
        ("", ["?"], (0, 0)),
        # The passage has no answer, as in SQuAD 2.
        ("", [""], (1, 1)),
        ("the .", [""], (1, 1)),
        ("shed", [""], (0, 0)),
    ],
)
def test_answers_are_scored_against_every_reference(prediction, answers, scores):
    assert (exact_match(prediction, answers), word_f1(prediction, answers)) == scores


@pytest.mark.parametrize(
    ("language", "sentence"),
    [
        ("ro", "Ștefan și-a găsit țara acasă."),
        ("zh", "我们明天去北京看朋友。"),
        ("hi", "हम कल दिल्ली जा रहे हैं"),
        ("th", "เราจะไปกรุงเทพพรุ่งนี้"),
    ],
)
def test_identical_sentences_score_the_maximum_in_any_script(language, sentence):
    scorer = TranslationScorer(language)
    numbers = scorer.numbers_of([{"prediction": sentence, "target": sentence}])
    assert scorer.totals(numbers) == pytest.approx({"bleu": 100, "chrf": 100})


def test_corpus_scores_equal_sacrebleus():
    predictions = ["Noi citim ziarul în grădină azi.", "", "Eu beau ceai cu lămâie.", "tara mea este aici"]
    references = ["Noi citim ziarul în grădină.", "Da.", "Eu beau ceai cu multă lămâie.", "țara mea este aici"]
    scorer = TranslationScorer("ro")
    records = [{"prediction": ours, "target": right} for ours, right in zip(predictions, references, strict=True)]
    bleu = sacrebleu.corpus_bleu(predictions, [references]).score
    chrf = sacrebleu.corpus_chrf(predictions, [references]).score
    assert scorer.totals(scorer.numbers_of(records)) == pytest.approx({"bleu": bleu, "chrf": chrf})


def test_the_signature_counts_the_references_of_all_examples():
    scorer = TranslationScorer("ro")
    scorer.numbers({"prediction": "Da.", "target": "Da.", "targets": ["Da.", "Sigur."]})
    assert scorer.signature().count("nrefs:2|") == 2
    scorer.numbers({"prediction": "Nu.", "target": "Nu."})
    assert scorer.signature().count("nrefs:var|") == 2
