"""Regression."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.batch import Batch, Example
from lit_models.defaults.encoders import NumberDefaults
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.numbers import NumberHandler
from lit_models.handlers.settings import ServingSettings
from lit_models.heads import NumberHead
from lit_models.heads.scale import last_layer
from lit_models.metrics.numbers import NumberScorer
from lit_models.metrics.table import BatchOutputs
from lit_models.panels.scatter import ScatterPanel
from lit_models.task import Task
from lit_models.training.padded_batches import as_array


class Regressor(EncoderModule):
    """Predicts a number for each text, or pair of texts.

    It trains on standardised targets, and predicts in the targets' own units. It is scored by RMSE, MAE, and Pearson's
    and Spearman's correlations.
    """

    spec = Task(
        "regression",
        "Text regression",
        scores={"rmse": "min", "mae": "min", "pearson": "max", "spearman": "max"},
        label_kinds=("number",),
        handler=NumberHandler,
        panels=(ScatterPanel,),
        defaults=NumberDefaults(),
        has_word_baseline=True,
    )
    head: NumberHead

    def __init__(self, pretrained: str = "google-bert/bert-base-uncased", **kwargs: Any) -> None:
        """Trains an encoder to give each text, or pair of texts, a number.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too. If the command line does not give one, `fit` chooses it from
                the data.
            **kwargs: The options of `EncoderModule`.
        """
        super().__init__(pretrained, **kwargs)
        if self.label_smoothing:
            raise ModelError("--model.label_smoothing is for classes and tokens. Leave it out for regression.")
        self.head = NumberHead(self.backbone)

    def forward(self, batch: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Return the standardised outputs of a `Batch`. Other arguments get the targets' units, as from the folder."""
        if isinstance(batch, Batch):
            return super().forward(batch)

        def to_target_units(layer: Any, inputs: Any, output: Tensor) -> Tensor:
            return self.head.layer_scale.apply(output.float())

        with last_layer(self.model).register_forward_hook(to_target_units):
            return super().forward(batch, *args, **kwargs)

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        """Return the summed squared error of the standardised targets."""
        assert batch.labels is not None
        labels = batch.labels.to(logits.device).float()
        errors = logits[:, 0].float() - labels.nan_to_num()
        return errors.square().masked_fill(labels.isnan(), 0).sum()

    def serving_settings(self) -> ServingSettings:
        """Leave out what a pretrained folder says of its own targets' digits."""
        settings = super().serving_settings()
        settings.pop("digits", None)
        settings.pop("centring", None)
        return settings | self.head.serving_settings()

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        self.head.inherit_centring(self.model)  # A script may save a folder again without having run it.
        super().save_pretrained(folder)

    def example_scorer(self) -> NumberScorer:
        return NumberScorer(target_std=self.head.output_scale.factor)

    def evaluate_batch(self, batch: Batch) -> BatchOutputs:
        """Add each example's loss."""
        evaluated = super().evaluate_batch(batch)
        outputs = evaluated.outputs[: len(batch.examples), 0].detach()
        labels = torch.tensor([example.label for example in batch.examples])
        evaluated.example_losses = (outputs - labels).square()
        return evaluated

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        labels = as_array(batch["labels"]).astype(float)
        if labels.size != len(examples) or not np.isfinite(labels).all():
            raise ModelError(f"labels must be one number for each example, not {labels.tolist()!s:.80}.")
        scale = self.head.output_scale
        for example, value in zip(examples, labels.flatten().tolist(), strict=True):
            example.label = (value - scale.offset) / scale.factor
            example.references = [repr(value)]
