"""Text classification."""

from collections.abc import Mapping
from typing import Any

import torch

from datamodules.batch import Batch, Example
from lit_models.defaults.encoders import ClassDefaults
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.classes import ClassHandler
from lit_models.heads import ClassHead
from lit_models.heads.class_weights import ClassWeights
from lit_models.metrics.classes import ClassScorer
from lit_models.metrics.table import BatchOutputs
from lit_models.panels.confusion import ConfusionPanel
from lit_models.task import Task
from lit_models.training.padded_batches import as_array


class BertClassifier(EncoderModule):
    """Classifies texts, or pairs of texts, with any `transformers` sequence classifier.

    It is scored by accuracy, macro F1 and Matthews' correlation. Each validation of a `fit` calibrates its
    probabilities with a temperature.
    """

    spec = Task(
        "classification",
        "Text classification",
        scores={"acc": "max", "f1": "max", "mcc": "max"},
        label_kinds=("class",),
        handler=ClassHandler,
        panels=(ConfusionPanel,),
        finds_label_errors=True,
        defaults=ClassDefaults(),
        has_word_baseline=True,
    )
    free_options = ("top_k",)
    head: ClassHead

    def __init__(
        self,
        pretrained: str = "google-bert/bert-base-uncased",
        label_names: list[str | int] | None = None,
        *,
        class_weights: ClassWeights = None,
        top_k: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder to give each text, or pair of texts, one class.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too. If the command line does not give one, `fit` chooses it from
                the data.
            label_names: The names of the classes, in the order of their ids. By default they are those in the training
                data.
            class_weights: How much each class counts in the training loss. `balanced` makes all classes count equally,
                whatever their size. `sqrt` takes the square roots of those weights. A dictionary such as `{rare: 5}`
                gives weights by name, and the other classes get 1. By default there are no weights, though the `fit`
                command may choose some from the data.
            top_k: The number of likeliest classes whose probabilities are added to each prediction. By default a
                prediction has only the probability of its own class.
            **kwargs: The options of `EncoderModule`.
        """
        super().__init__(pretrained, **kwargs)
        self.head = ClassHead(self.backbone, label_names, class_weights, top_k)

    def example_scorer(self) -> ClassScorer:
        return ClassScorer(sorted(self.head.scored_labels()), unknown=self.head.unknown_labels)

    def evaluate_batch(self, batch: Batch) -> BatchOutputs:
        """Add each example's loss and the probability of its label, and keep the logits for the temperature."""
        evaluated = super().evaluate_batch(batch)
        logits = evaluated.outputs[: len(batch.examples)].detach()
        labels = torch.tensor([example.label for example in batch.examples], dtype=torch.long)
        is_known = labels < logits.shape[1]
        own_labels = (torch.arange(len(labels)), labels.where(is_known, 0))
        evaluated.example_losses = -logits.log_softmax(dim=-1)[own_labels].where(is_known, 0)
        evaluated.label_counts = is_known
        probabilities = (logits / self.head.temperature).softmax(dim=-1)
        evaluated.label_probabilities = probabilities[own_labels].where(is_known, torch.nan)
        evaluated.class_logits = logits.numpy()
        return evaluated

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        labels = as_array(batch["labels"])
        names = self.label_names or []
        is_one_id_each = labels.shape == (len(examples),) and labels.dtype.kind != "f"
        if not is_one_id_each or labels.min() < 0 or labels.max() >= len(names):
            raise ModelError(f"labels must be one id below {len(names)} for each example, not {labels.tolist()!s:.80}.")
        for example, label in zip(examples, labels.tolist(), strict=True):
            example.label = label
            example.references = [names[label]]
