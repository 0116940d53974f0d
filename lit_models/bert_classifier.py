"""Text classification."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from datamodules.batch import Batch, Example
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.classes import ClassHandler
from lit_models.inputs import as_array
from lit_models.metrics.classes import ClassScore, accuracy, macro_f1, matthews
from lit_models.panels.confusion import ConfusionPanel
from lit_models.task import Prediction, Task
from lit_models.training.class_weights import ClassWeights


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
        *,
        class_weights: ClassWeights = None,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder to give each text, or pair of texts, one class.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            label_names: The classes, in the order of their ids. By default those in the training data.
            class_weights: For the training loss: balanced, or a weight by class such as {rare: 5}.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        self.take_options(label_names, class_weights)

    def build_model(self) -> Any:
        model = super().build_model()
        for name, score in (("acc", accuracy), ("f1", macro_f1), ("mcc", matthews)):
            self.eval_metrics[name] = ClassScore(score, model.config.num_labels)
        return model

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
