"""Multi-label classification."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from datamodules.batch import Batch, Example
from lit_models.defaults.encoders import LabelDefaults
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.label_sets import LabelSetHandler
from lit_models.heads import LabelSetHead
from lit_models.heads.class_weights import ClassWeights
from lit_models.metrics.label_sets import LabelSetScorer
from lit_models.metrics.table import BatchOutputs
from lit_models.panels.labels import LabelPanel
from lit_models.task import Task
from lit_models.training.padded_batches import as_array


class MultiLabelClassifier(EncoderModule):
    """Gives each text, or pair of texts, any number of labels.

    A label is given if its probability reaches a threshold. Each validation of a `fit` chooses that threshold, and the
    checkpoint keeps it. The scores are macro F1, micro F1 and average precision.
    """

    spec = Task(
        "multi-label",
        "Multi-label classification",
        scores={"f1": "max", "micro_f1": "max", "average_precision": "max"},
        label_kinds=("set",),
        handler=LabelSetHandler,
        panels=(LabelPanel,),
        finds_label_errors=True,
        defaults=LabelDefaults(),
        has_word_baseline=True,
    )
    free_options = ("threshold",)
    head: LabelSetHead

    def __init__(
        self,
        pretrained: str = "google-bert/bert-base-uncased",
        label_names: list[str | int] | None = None,
        class_weights: ClassWeights = None,
        threshold: float | None = None,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder to give each text, or pair of texts, any number of labels.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too. If the command line does not give one, `fit` chooses it from
                the data.
            label_names: The names of the labels, in the order of their ids. If the data has numbers for labels, these
                are their names. By default the labels are those in the training data.
            class_weights: How much the rows that have a label count in the training loss, against those that lack it.
                `balanced` makes the two sides count equally. `sqrt` takes the square roots of those weights. A
                dictionary such as `{rare: 5}` gives weights by name, and the other labels get 1. By default there are
                no weights, though the `fit` command may choose some from the data.
            threshold: The lowest probability at which a label is given. By default it is the one with the best macro F1
                on the validation data. Without validation data it is that of the model folder that the run started
                from, or 0.5.
            **kwargs: The options of `EncoderModule`.
        """
        super().__init__(pretrained, **kwargs)
        self.head = LabelSetHead(self.backbone, label_names, class_weights, threshold)

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        """Return the binary cross-entropy: the mean over the labels, as in transformers, summed over the examples."""
        assert batch.labels is not None
        labels = batch.labels.to(logits.device).float()
        is_filler = labels[:, 0].isnan()
        targets = labels.nan_to_num() * (1 - label_smoothing) + label_smoothing / 2
        losses = nn.functional.binary_cross_entropy_with_logits(
            logits.float(), targets, pos_weight=self.training_weights, reduction="none"
        )
        return losses.mean(dim=1).masked_fill(is_filler, 0).sum()

    def example_scorer(self) -> LabelSetScorer:
        head = self.head
        return LabelSetScorer(sorted(head.scored_labels()), head.threshold, unknown=head.unknown_labels)

    def evaluate_batch(self, batch: Batch) -> BatchOutputs:
        """Add each example's loss, and the probability of the right answer for the label that is most wrong."""
        evaluated = super().evaluate_batch(batch)
        logits = evaluated.outputs[: len(batch.examples)].detach()
        known_labels = [example.label[: logits.shape[1]] for example in batch.examples]
        labels = logits.new_tensor(np.array(known_labels)).view_as(logits)
        losses = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        evaluated.example_losses = losses.mean(dim=1)
        evaluated.label_probabilities = (-losses.amax(dim=1)).exp()
        return evaluated

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        labels = as_array(batch["labels"])
        label_count = len(self.head.known_labels())
        if labels.shape != (len(examples), label_count) or not np.isin(labels, (0, 1)).all():
            raise ModelError(f"labels must be a 0 or 1 for each of {label_count} labels, not {labels.tolist()!s:.80}.")
        for example, row in zip(examples, labels.astype(np.float32), strict=True):
            example.label = row
