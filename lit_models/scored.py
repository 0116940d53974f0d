"""The part of a module that evaluates: scores over a split, and a record for each example."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from datamodules.batch import IGNORE, Batch
from lit_models.loading.backbone import Backbone
from lit_models.metrics import HostMetrics, Ratio, answer_scores, take
from lit_models.stored import StoredModule

Prediction = dict[str, Any]


class ScoredModule(StoredModule):
    """A module that validates, tests and predicts.

    Attributes:
        eval_metrics: By name, without `eval_` or `test_`.
        shows_samples: Whether a callback wants the predictions of each validation.
    """

    score_modes: ClassVar[dict[str, str]] = {}
    """For each of the task's scores, without `eval_`: "max" or "min", whichever is better."""
    samples_every_batch: ClassVar[bool] = True
    """Whether to predict for all of a validation where samples are shown, or only for its first batch."""

    def __init__(self, backbone: Backbone, gradient_checkpointing: bool, compiles_blocks: bool) -> None:
        super().__init__(backbone, gradient_checkpointing, compiles_blocks)
        self.eval_metrics: Any = HostMetrics({"loss": Ratio()})
        self.shows_samples = False
        self._scores_of_step: dict[int, dict[str, float]] = {}

    # What a task decides.

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Prediction]:
        """One record an example, with its "prediction". The `outputs` of `assess` are given where they are at hand."""
        raise NotImplementedError

    def score(self, batch: Batch, outputs: Tensor) -> list[Prediction] | None:
        """Update `eval_metrics`, which are on the host. Returns the predictions, if it made them on the way."""
        raise NotImplementedError

    def closeness(self, record: Prediction) -> float:
        """How near a record's "prediction" is to its "target", from 0 to 1. Samples are shown worst first by it."""
        return answer_scores(record["prediction"], record.get("targets") or [record["target"]])[1]

    def mode_of(self, metric: str) -> str | None:
        """Whether "min" or "max" of a logged metric is better, where the task or the metric's own class says so."""
        name = metric.partition("_")[2]
        if name in ("loss", "epoch_loss") or name.startswith("specialization_"):
            return "min"
        declared = self.eval_metrics[name].higher_is_better if name in self.eval_metrics else None
        modes = (vars(cls).get("score_modes", {}) for cls in type(self).__mro__)
        return next((each[name] for each in modes if name in each), {True: "max", False: "min", None: None}[declared])

    def take_scores(self) -> dict[str, float]:
        """The scores of a whole split, over all devices. The metrics then start anew."""
        return {name: float(take(metric, self.trainer.strategy)) for name, metric in self.eval_metrics.items()}

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        """The cross-entropy, summed over this batch's labels."""
        assert batch.labels is not None
        return nn.functional.cross_entropy(
            logits.flatten(0, -2).float(),
            batch.labels.to(logits.device).flatten(),
            ignore_index=IGNORE,
            reduction="sum",
            label_smoothing=label_smoothing,
        )

    # The steps.

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The summed loss and the outputs to score, here the logits. Both come to the host in one read."""
        logits = self(batch).cpu().float()
        return self.loss_sum(logits, batch), logits

    def _evaluate(self, batch: Batch, wants_predictions: bool) -> list[Prediction] | None:
        assert batch.labels is not None
        loss_sum, outputs = self.assess(batch)
        self.eval_metrics["loss"].update(loss_sum, (batch.labels.cpu() != IGNORE).sum())
        predictions = self.score(batch, outputs)
        if predictions is None and wants_predictions:
            predictions = self.predict(batch, outputs)
        return None if predictions is None else self._records(batch, predictions)

    def _records(self, batch: Batch, predictions: list[Prediction]) -> list[Prediction]:
        """Put each prediction beside its input and target. Those for filler fall away."""
        records = []
        for place, example, prediction in zip(batch.places, batch.examples, predictions, strict=False):
            has_input = prediction.get("input", example.text).strip()
            records.append({"index": place} | example.as_text() | (prediction if has_input else {"prediction": ""}))
        return records

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Add a batch to the scores."""
        return {
            "predictions": self._evaluate(batch, self.shows_samples and (self.samples_every_batch or not batch_idx))
        }

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Add a batch to the scores, and predict for it."""
        return {"predictions": self._evaluate(batch, wants_predictions=True)}

    def predict_step(self, batch: Batch, batch_idx: int) -> list[Prediction]:
        """This device's records: "index" in the split, "input", "prediction", and "target" if known."""
        return self._records(batch, self.predict(batch))

    # The logs.

    @property
    def steps_done(self) -> int:
        """The trainer's optimiser steps or, outside `fit`, those of the checkpoint."""
        return self.global_step or self.checkpoint_step

    def report(self, metrics: dict[str, float]) -> None:
        """Log against the optimiser steps done. `self.log` would be one step behind."""
        if metrics:
            self.trainer.callback_metrics.update(
                {name: torch.tensor(value, dtype=torch.float64) for name, value in metrics.items()}
            )
            for logger in self.loggers:
                logger.log_metrics(metrics, step=self.steps_done)
                logger.save()

    @property
    def validation_counts(self) -> bool:
        """A sanity check is logged only when it covers the whole split, which makes it a validation."""
        return not self.trainer.sanity_checking or math.isinf(self.trainer.num_sanity_val_steps)

    def _log_scores(self, prefix: str) -> None:
        scores = {f"{prefix}_{name}": value for name, value in self.take_scores().items()}
        self._scores_of_step = {self.global_step: scores} if self.validation_counts else {}
        if self.trainer.state.fn != "fit":
            # Only what goes through `log` is returned by the trainer. It takes "step" for the step to log against.
            self.log_dict(scores | {"step": float(self.steps_done)}, sync_dist=True, reduce_fx="max")
        elif self.validation_counts:
            self.report(scores)

    def on_validation_epoch_end(self) -> None:
        """Log the `eval_` scores."""
        self._log_scores("eval")

    def on_test_epoch_end(self) -> None:
        """Log the `test_` scores."""
        self._log_scores("test")
