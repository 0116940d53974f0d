"""Text classification."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from torch import Tensor

from datamodules.batch import Batch, Example
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.classes import ClassHandler
from lit_models.inputs import as_array
from lit_models.loading.checkpoints import KEY
from lit_models.metrics.classes import ClassScore, accuracy, macro_f1, matthews
from lit_models.panels.confusion import ConfusionPanel
from lit_models.task import Prediction, Task


class BertClassifier(EncoderModule):
    """Any `transformers` sequence classifier."""

    spec = Task(
        "classification",
        "Text classification",
        scores={"acc": "max", "f1": "max", "mcc": "max"},
        label_kinds=("class",),
        handler=ClassHandler,
        panels=(ConfusionPanel,),
    )

    def __init__(
        self,
        pretrained: str = "google-bert/bert-base-uncased",
        label_names: list[str | int] | None = None,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder to give each text, or pair of texts, one class.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            label_names: The classes, in the order of their ids. By default those in the training data.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        self.label_names = None if label_names is None else [str(name) for name in label_names]
        if self.label_names is not None and not 2 <= len(self.label_names) == len(set(self.label_names)):
            raise ModelError("--model.label_names needs at least two names, and each only once.")
        self._head_is_provisional = False

    @cached_property
    def head_labels(self) -> list[str] | None:
        """The classes of the pretrained model's head, if it has one, be they only `LABEL_0` and so on."""
        config = self.config
        classifies = config.num_labels > 1 and config.problem_type in (None, "single_label_classification")
        names = [str(config.id2label[index]) for index in range(config.num_labels)]
        return names if classifies and self.has_sequence_head else None

    @property
    def pretrained_labels(self) -> list[str] | None:
        """The classes of the pretrained model, if it is a trained classifier that names them."""
        return None if not self.head_labels or self.head_labels[0] == "LABEL_0" else self.head_labels

    def name_labels(self, names: list[str]) -> None:
        """Set the classes. A pretrained head that has them all keeps its order, and so its weights."""
        known = self.head_labels
        built_for = self.label_names
        self.label_names = known if known and set(known) == set(names) else list(names)
        if self._head_is_provisional and self.label_names != built_for:
            self._replace_head()
        self._head_is_provisional = False

    @property
    def labels_are_open(self) -> bool:
        """Whether the data may still name the classes."""
        return self.label_names is None or self._head_is_provisional

    def _replace_head(self) -> None:
        """The model was asked for before the classes were known. What the user has done to it since stays."""
        model, fresh = self.model, self._seeded_model()
        layer, new_layer = self.output_layer(model), self.output_layer(fresh)
        for own, new in zip(layer.parameters(), new_layer.parameters(), strict=True):
            own.data, own.grad = new.data.to(own), None
        layer.out_features = model.num_labels = new_layer.out_features
        model.config.id2label, model.config.label2id = fresh.config.id2label, fresh.config.label2id

    @property
    def keeps_head(self) -> bool:
        head, names = self.head_labels, self.label_names
        return head is not None and (names in (None, head) or (len(names) == len(head) and not self.pretrained_labels))

    def review(self, examples: Iterable[Example] | None) -> list[str]:
        """Say what becomes of a trained head whose classes are not ours."""
        head, names = self.head_labels, self.label_names
        if self.backbone.saved or head is None or names is None or names == head:
            return super().review(examples)
        theirs, ours = (", ".join(each[:6]) + ", ..." * (len(each) > 6) for each in (head, names))
        if self.keeps_head:
            guessed = self.hparams.get("label_names") is None and names != [str(index) for index in range(len(head))]
            return [
                f"The model's head is kept, with {theirs} taken for {ours}. --model.label_names sets the order."
            ] * guessed
        alike = sorted(map(str.casefold, head)) == sorted(map(str.casefold, names))
        advice = " To keep it, give the labels as the model has them." * alike
        return [
            f"The head is new: {self.backbone.pretrained} has the classes {theirs}, and this run has {ours}.{advice}"
        ]

    def build_model(self) -> Any:
        self._head_is_provisional = self.label_names is None
        self.label_names = self.label_names or self.head_labels
        names = self.label_names or ["LABEL_0", "LABEL_1"]
        for name, score in (("acc", accuracy), ("f1", macro_f1), ("mcc", matthews)):
            self.eval_metrics[name] = ClassScore(score, len(names))
        return self.build_with_head(names, "single_label_classification")

    def _require_classes(self) -> None:
        if (self.label_names or self.head_labels) is None:
            raise ModelError(
                "The classes are not known yet. Pass label_names, or use the module with a ClassificationDataModule."
            )

    def configure_model(self) -> None:
        self._require_classes()
        super().configure_model()
        self._head_is_provisional = False

    def serving_settings(self) -> dict[str, Any]:
        self._require_classes()
        return super().serving_settings()

    def padded_forward(self, *args: Any, **kwargs: Any) -> Any:
        self._require_classes()
        return super().padded_forward(*args, **kwargs)

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        labels, names = as_array(batch["labels"]), self.label_names or []
        if (
            labels.shape != (len(examples),)
            or labels.dtype.kind == "f"
            or not 0 <= labels.min() <= labels.max() < len(names)
        ):
            raise ModelError(f"labels must be one id below {len(names)} for each example, not {labels.tolist()!s:.80}.")
        for example, label in zip(examples, labels.tolist(), strict=True):
            example.label, example.references = label, [names[label]]

    def score(self, batch: Batch, outputs: Tensor) -> None:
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
        return {"label_names": self.label_names}

    def load_task_state(self, state: dict[str, Any]) -> None:
        self.label_names, self._head_is_provisional = state["label_names"], False
        vars(self).pop("head_labels", None)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Refuse a head whose classes are not the ones that this module was built for."""
        if checkpoint[KEY]["task"]["label_names"] != self.label_names:
            raise ModelError(
                "The checkpoint has other classes than this module. Build it with BertClassifier.load_from_checkpoint."
            )
        super().on_load_checkpoint(checkpoint)
