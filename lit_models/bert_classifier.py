"""Text classification."""

import inspect
from typing import Any

from torch import Tensor, nn
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score, MulticlassMatthewsCorrCoef
from transformers import AutoModelForSequenceClassification

from datamodules.batch import IGNORE, Batch
from lit_models.architectures import Encoder
from lit_models.base import TextModule
from lit_models.errors import ModelError
from lit_models.loading.checkpoints import KEY
from lit_models.scored import Prediction


class BertClassifier(TextModule):
    """Any `transformers` sequence classifier. BERT, RoBERTa and DistilBERT run packed."""

    auto_class = AutoModelForSequenceClassification
    architecture_class = Encoder
    task = "classification"
    monitor = "eval_acc"

    def __init__(
        self,
        pretrained: str = "google-bert/bert-base-uncased",
        label_names: list[str | int] | None = None,
        **kwargs: Any,
    ) -> None:
        """Nothing is loaded until it is needed.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            label_names: The classes, in the order of their ids. By default those in the training data.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        self.label_names = None if label_names is None else [str(name) for name in label_names]
        if self.label_names is not None and not 2 <= len(self.label_names) == len(set(self.label_names)):
            raise ModelError("--model.label_names needs at least two names, and each only once.")

    @property
    def pretrained_labels(self) -> list[str] | None:
        """The classes of the pretrained model, if it is a trained classifier."""
        trained = any(name.endswith("ForSequenceClassification") for name in self.config.architectures or ())
        names = [str(self.config.id2label[index]) for index in range(self.config.num_labels)]
        return names if trained and not self.backbone.from_scratch and names[0] != "LABEL_0" else None

    def name_labels(self, names: list[str]) -> None:
        """Set the classes. A pretrained head that has them all keeps its order, and so its weights."""
        known = self.pretrained_labels
        self.label_names = known if known and set(known) == set(names) else list(names)

    def build_model(self) -> Any:
        """The model, with a head for the classes."""
        known = self.pretrained_labels
        names = self.label_names = self.label_names or known
        if names is None:
            raise ModelError(
                "The classes are not known yet. Pass label_names, or use the module with a ClassificationDataModule."
            )
        config = self.config
        config.id2label, config.label2id = dict(enumerate(names)), {name: index for index, name in enumerate(names)}
        config.problem_type = "single_label_classification"
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = self.tokenizer.pad_token_id or self.tokenizer.eos_token_id
        model = self.backbone.build()
        if known and known != names and not self.backbone.saved:
            # transformers keeps a head of the right size, whatever its classes were.
            [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1].reset_parameters()
        shared: dict[str, Any] = {"num_classes": len(names), "ignore_index": IGNORE, "validate_args": False}
        self.eval_metrics["acc"] = MulticlassAccuracy(average="micro", **shared)
        self.eval_metrics["f1"] = MulticlassF1Score(average="macro", **shared)
        self.eval_metrics["mcc"] = MulticlassMatthewsCorrCoef(**shared)
        return model

    def forward(self, batch: Batch) -> Tensor:
        """The logits of each example."""
        model = self.model
        if self.takes_segments(batch):
            return self.architecture.sequence_logits(model, batch)
        return self._padded_logits(batch)

    def _padded_logits(self, batch: Batch) -> Tensor:
        inputs, pad_left = batch.inputs, self.tokenizer.padding_side == "left"
        ids, mask = inputs.unpack(inputs.ids, self.config.pad_token_id, pad_left)
        extra = {}
        if batch.token_types is not None and "token_type_ids" in inspect.signature(self.model.forward).parameters:
            extra["token_type_ids"] = inputs.unpack(batch.token_types, 0, pad_left)[0]
        return self.model(input_ids=ids, attention_mask=mask, **extra).logits

    def score(self, batch: Batch, outputs: Tensor) -> None:
        """Count accuracy, macro F1 and Matthews' correlation."""
        assert batch.labels is not None
        for name in ("acc", "f1", "mcc"):
            self.eval_metrics[name].update(outputs.argmax(dim=-1), batch.labels.cpu())

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Prediction]:
        """The likeliest class of each example, and its probability."""
        assert self.label_names is not None
        best = (self(batch).cpu() if outputs is None else outputs).float().softmax(dim=-1).max(dim=-1)
        return [
            {"prediction": self.label_names[index], "probability": round(probability, 6)}
            for probability, index in zip(best.values.tolist(), best.indices.tolist(), strict=True)
        ]

    def closeness(self, record: Prediction) -> float:
        """From 0 for a wrong class that the model is sure of, to 1 for the right one."""
        return (1 + record["probability"] * (1 if record["prediction"] == record["target"] else -1)) / 2

    def task_state(self) -> dict[str, Any]:
        """The label names."""
        return {"label_names": self.label_names}

    def load_task_state(self, state: dict[str, Any]) -> None:
        """The label names."""
        self.label_names = state["label_names"]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Refuse a head whose classes are not the ones that this module was built for."""
        if checkpoint[KEY]["task"]["label_names"] != self.label_names:
            raise ModelError(
                "The checkpoint has other classes than this module. Build it with BertClassifier.load_from_checkpoint."
            )
        super().on_load_checkpoint(checkpoint)
