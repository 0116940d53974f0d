"""Encoders with a head whose outputs have names, on packed batches."""

import inspect
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from datamodules.batch import IGNORE, Batch, Example
from lit_models.architectures import Encoder
from lit_models.base import TextModule
from lit_models.errors import ModelError
from lit_models.loading.checkpoint_content import MODULE_KEY
from lit_models.training import class_weights as weighting


class EncoderModule(TextModule):
    """Any `transformers` model with a head. Its names come from the user, the data or the pretrained model.

    Attributes:
        label_names: Those of the head's outputs, once they are known.
        label_weights: The weight of each in the training loss, on the device, or None.
    """

    auto_class = AutoModelForSequenceClassification
    architecture_class = Encoder
    head_suffix: ClassVar[str] = "ForSequenceClassification"
    """That of the `transformers` classes that have this task's kind of head."""
    problem_type: ClassVar[str | None] = "single_label_classification"
    label_names: list[str] | None = None
    label_weights: Tensor | None = None
    labels_were_given = False
    _class_weights: weighting.ClassWeights = None
    _starting_bias: Tensor | None = None
    _head_is_random = _head_is_provisional = False

    def take_options(self, label_names: Sequence[str | int] | None, class_weights: weighting.ClassWeights) -> None:
        """For the constructor of a task that has these two."""
        weighting.require_valid(class_weights)
        self.label_names = None if label_names is None else [str(name) for name in label_names]
        if self.label_names is not None and not 2 <= len(self.label_names) == len(set(self.label_names)):
            raise ModelError("--model.label_names needs at least two names, and each only once.")
        self.labels_were_given, self._class_weights = label_names is not None, class_weights

    # The pretrained head.

    def _has_head(self, *suffixes: str) -> bool:
        named = any(name.endswith(suffixes) for name in self.config.architectures or ())
        return named and not self.backbone.from_scratch

    def fits_head(self, config: Any) -> bool:
        """Whether a pretrained head of this task's kind was trained for this task."""
        return config.num_labels > 1 and config.problem_type in (None, self.problem_type)

    @cached_property
    def head_labels(self) -> list[str] | None:
        """The names of the pretrained model's head, if it has one for this task, be they only `LABEL_0` and so on."""
        names = [str(self.config.id2label[index]) for index in range(self.config.num_labels)]
        return names if self._has_head(self.head_suffix) and self.fits_head(self.config) else None

    @property
    def pretrained_labels(self) -> list[str] | None:
        """The labels of the pretrained model, if it is trained for this task and names them."""
        return None if not self.head_labels or self.head_labels[0] == "LABEL_0" else self.head_labels

    @property
    def keeps_head(self) -> bool:
        """Whether the pretrained model's head is trained for what this module predicts."""
        head, names = self.head_labels, self.label_names
        return head is not None and (names in (None, head) or (len(names) == len(head) and not self.pretrained_labels))

    def inherited(self, setting: str) -> Any:
        """A serving setting of the pretrained model, if that is a model folder whose head is kept."""
        return self.backbone.input_format.get(setting) if self.keeps_head and not self.backbone.saved else None

    @property
    def _loses_head(self) -> bool:
        has_head = self._has_head("ForSequenceClassification", "ForTokenClassification")
        return has_head and not self.keeps_head and not self.backbone.saved

    def require_trained_head(self) -> None:
        if not self.keeps_head:
            raise ModelError(
                f"{self.backbone.pretrained} has no head that is trained for this task and its labels, so its answers "
                "would be random. Train it with fit, and give that run's config.yaml as --config."
            )

    def review(self, examples: Iterable[Example] | None) -> list[str]:
        """Say what becomes of a trained head whose labels are not ours."""
        head, names, base = self.head_labels, self.label_names, self.backbone.pretrained
        if self.backbone.saved or head is None or names is None or names == head or len(head) == 1:
            return [f"The head is new: that of {base} was trained for another task."] * self._loses_head
        theirs, ours = (", ".join(each[:6]) + ", ..." * (len(each) > 6) for each in (head, names))
        if self.keeps_head:
            guessed = not self.labels_were_given and names != [str(index) for index in range(len(head))]
            return [
                f"The model's head is kept, with {theirs} taken for {ours}. --model.label_names sets the order."
            ] * guessed
        alike = sorted(map(str.casefold, head)) == sorted(map(str.casefold, names))
        advice = " To keep it, give the labels as the model has them." * alike
        return [f"The head is new: {base} has the classes {theirs}, and this run has {ours}.{advice}"]

    # What the labels of a data module ask.

    @property
    def labels_are_open(self) -> bool:
        """Whether the data may still name the labels."""
        return self.label_names is None or self._head_is_provisional

    def name_labels(self, names: list[str]) -> None:
        """Set the labels. A pretrained head that has them all keeps its order, and so its weights."""
        known, built_for = self.head_labels, self.label_names
        self.label_names = known if known and set(known) == set(names) else list(names)
        if self._head_is_provisional and self.label_names != built_for:
            self._replace_head()
        self._head_is_provisional = False

    def weigh_labels(self, counts: Sequence[int], rows: int) -> list[float] | None:
        """Take the count of each label in the training rows. Returns `loss_weights`."""
        if self._class_weights == "balanced" and self._labels_compete:
            self._set_weights(weighting.balanced(counts))
        elif self._class_weights == "balanced":
            self._set_weights(weighting.balanced_positives(counts, rows))
        elif self._class_weights:
            self._set_weights(weighting.by_name(self._class_weights, self.label_names or []))
        self._starting_bias = self.starting_bias(torch.tensor(counts) + 0.5, rows)
        return self.loss_weights

    def starting_bias(self, counts: Tensor, rows: int) -> Tensor | None:
        """A new head's, if not 0. It spares the encoder from learning an answer that is nearly always right."""
        return None

    @property
    def _labels_compete(self) -> bool:
        return self.problem_type != "multi_label_classification"

    def _set_weights(self, weights: list[float]) -> None:
        self.label_weights = torch.tensor(weights)
        self.loss_weights = weights if self._labels_compete else None

    # The model.

    def build_model(self) -> Any:
        self._head_is_provisional = self.label_names is None
        self.label_names = self.label_names or self.head_labels
        config, keeps_head, loses_head = self.config, self.keeps_head, self._loses_head
        names = self.label_names or ["LABEL_0", "LABEL_1"]
        config.id2label, config.label2id = dict(enumerate(names)), {name: index for index, name in enumerate(names)}
        config.problem_type = self.problem_type
        if getattr(config, "pad_token_id", None) is None:
            pad_id = self.tokenizer.pad_token_id
            config.pad_token_id = self.tokenizer.eos_token_id if pad_id is None else pad_id
        model = self.backbone.build()
        self._head_is_random = not keeps_head and not self.backbone.saved
        if loses_head:  # transformers keeps a head of the right size, whatever it was trained for.
            self.output_layer(model).reset_parameters()
        return model

    @staticmethod
    def output_layer(model: Any) -> nn.Linear:
        """The head's last layer. It need not be the model's: XLM-RoBERTa and CamemBERT list the head first."""
        body = set(model.base_model.modules()) if model.base_model is not model else set()
        return [layer for layer in model.modules() if isinstance(layer, nn.Linear) and layer not in body][-1]

    def _replace_head(self) -> None:
        """The model was asked for before the labels were known. What the user has done to it since stays."""
        model, fresh = self.model, self._seeded_model()
        layer, new_layer = self.output_layer(model), self.output_layer(fresh)
        for own, new in zip(layer.parameters(), new_layer.parameters(), strict=True):
            own.data, own.grad = new.data.to(own), None
        layer.out_features = model.num_labels = new_layer.out_features
        model.config.id2label, model.config.label2id = fresh.config.id2label, fresh.config.label2id

    @property
    def names(self) -> list[str]:
        """`label_names`, which must be known by now."""
        if (names := self.label_names or self.head_labels) is None:
            raise ModelError("The classes are not known yet. Pass label_names, or use the module with its data module.")
        return names

    def configure_model(self) -> None:
        if isinstance(self._class_weights, dict):
            self._set_weights(weighting.by_name(self._class_weights, self.names))
        _ = self.names
        start, self._starting_bias = self._starting_bias, None
        if start is not None and (bias := self.output_layer(self.model).bias) is not None and self._head_is_random:
            bias.data.copy_(start)
        super().configure_model()
        self._head_is_provisional = False

    def serving_settings(self) -> dict[str, Any]:
        _ = self.names
        return super().serving_settings()

    def padded_forward(self, *args: Any, **kwargs: Any) -> Any:
        _ = self.names
        return super().padded_forward(*args, **kwargs)

    def forward(self, batch: Any = None, *args: Any, **kwargs: Any) -> Any:
        """The head's outputs for a `Batch`. Anything else is for `padded_forward`."""
        if isinstance(batch, Batch):
            return self.logits(batch)
        return self.padded_forward(*[batch] * (batch is not None), *args, **kwargs)

    def logits(self, batch: Batch) -> Tensor:
        """A row for each example."""
        model, inputs = self.model, batch.inputs
        if self.takes_segments(batch):
            return self.architecture.sequence_logits(model, batch)
        pad_left, types = self.tokenizer.padding_side == "left", {}
        ids, mask = inputs.unpack(inputs.ids, self.config.pad_token_id, pad_left)
        if batch.token_types is not None and "token_type_ids" in inspect.signature(model.forward).parameters:
            types["token_type_ids"] = inputs.unpack(batch.token_types, 0, pad_left)[0]
        return model(input_ids=ids, attention_mask=mask, **types).logits

    @property
    def training_weights(self) -> Tensor | None:
        """`label_weights` while training. `eval_loss` is never weighted."""
        return self.label_weights if self.training else None

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        assert batch.labels is not None
        scores, labels = logits.flatten(0, -2).float(), batch.labels.to(logits.device).flatten()
        options: dict[str, Any] = {"ignore_index": IGNORE, "reduction": "sum", "label_smoothing": label_smoothing}
        return nn.functional.cross_entropy(scores, labels, self.training_weights, **options)

    # Its life in a trainer.

    def on_train_start(self) -> None:
        if self._class_weights == "balanced" and self.label_weights is None:
            raise ModelError("class_weights='balanced' needs a data module's counts. Give a weight by label.")
        super().on_train_start()
        self._head_is_random = False
        if self.label_weights is not None:  # Not a buffer, which half precision would round.
            self.label_weights = self.label_weights.to(self.device)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        report = super().load_state_dict(*args, **kwargs)
        self._head_is_random = False
        return report

    def _require_fitted(self) -> None:
        """Only `fit` builds a head. A validation before it is left to be the baseline that it is."""
        if self._head_is_random and not self.checkpoint_step:
            raise ModelError("The head has not been trained, so its answers would be random. Fit first.")

    def on_test_start(self) -> None:
        self._require_fitted()

    on_predict_start = on_test_start

    def task_state(self) -> dict[str, Any]:
        return {"label_names": self.label_names}

    def load_task_state(self, state: dict[str, Any]) -> None:
        self.label_names, self._head_is_provisional = state["label_names"], False
        vars(self).pop("head_labels", None)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Refuse a head whose labels are not the ones that this module was built for."""
        if checkpoint[MODULE_KEY]["task"].get("label_names", self.label_names) != self.label_names:
            raise ModelError(
                f"The checkpoint has other classes than this module. Build it with {self._class_name}"
                ".load_from_checkpoint."
            )
        super().on_load_checkpoint(checkpoint)
