"""The base class of heads. It decides what a head's outputs are called, and whether a pretrained head is kept."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from datamodules.batch import Example
from lit_models.errors import ModelError
from lit_models.handlers import Handler
from lit_models.handlers.records import Record
from lit_models.handlers.settings import ServingSettings
from lit_models.heads import class_weights as weighting
from lit_models.heads import kept_outputs
from lit_models.heads.pretrained import (
    changed_labels_warnings,
    covers,
    has_head,
    new_head_warning,
    renamed_labels_warnings,
    shared_ids,
)
from lit_models.heads.scale import Scale, last_layer
from lit_models.loading.backbone import Backbone
from lit_models.loading.checkpoint_content import SavedHead
from lit_models.metrics.scored import Scored

_STAND_IN_NAMES = ["LABEL_0", "LABEL_1"]
_HEAD_SUFFIXES = ("ForSequenceClassification", "ForTokenClassification")


class Head:
    """Holds the labels and settings of an encoder's last layers. The layers are in the `transformers` model.

    The names of the outputs come from the user, from the training data, or from a pretrained head. If that head was
    trained for the same task, each of its outputs that has one of these names is kept. All others start anew.

    Args:
        backbone: The module's backbone, which describes the pretrained model.
        label_names: The names of the outputs, if the user has given them.
        class_weights: The value of `--model.class_weights`: "balanced", "sqrt", a weight by name, or None.

    Attributes:
        label_names: The names of the outputs by id, once they are known.
        unknown_labels: The labels of the test under way that it has no output for. Their ids follow the outputs'.
        labels_were_given: Whether the user gave the names.
        label_weights: The weight of each label in the training loss, or None. In training it is on the device.
        loss_weights: What each label counts for in the divisor of the training loss, if not 1.
        has_trained: Whether the weights have been trained here, or loaded from a checkpoint.
        needs_resizing: Whether the model was built with a stand-in for the last layer, which does not fit the labels.
    """

    class_suffix: ClassVar[str] = "ForSequenceClassification"
    """How the names of the `transformers` classes with this kind of head end."""
    problem_type: ClassVar[str | None] = None
    """The value for the field of that name in the `transformers` config."""

    def __init__(
        self,
        backbone: Backbone,
        label_names: Sequence[str | int] | None = None,
        class_weights: weighting.ClassWeights = None,
    ) -> None:
        weighting.require_valid(class_weights)
        self.backbone = backbone
        self.label_names = None if label_names is None else [str(name) for name in label_names]
        names = self.label_names
        if names is not None and (len(names) < 2 or len(set(names)) < len(names)):
            raise ModelError("--model.label_names needs at least two names, and each only once.")
        self.unknown_labels: list[str] = []
        self.labels_were_given = label_names is not None
        self.class_weights = class_weights
        self.label_weights: Tensor | None = None
        self.loss_weights: list[float] | None = None
        self.has_trained = False
        self.needs_resizing = False
        self._is_stand_in = False
        self._starting_bias: Tensor | None = None

    # What a kind of head decides.

    def fits(self, config: Any) -> bool:
        """Return whether a pretrained head of this kind, with this config, was trained for this task."""
        return config.problem_type == self.problem_type

    def balanced_weights(self, counts: Sequence[int], rows: int) -> list[float]:
        """Return the weights for `class_weights: balanced`, from how many of the training rows have each label."""
        return weighting.balanced(counts)

    def use_weights(self, weights: list[float]) -> None:
        """Weigh the labels in the training loss. As in torch's cross-entropy, the weights are in its divisor too."""
        self.label_weights = torch.tensor(weights)
        self.loss_weights = weights

    def starting_bias(self, counts: Tensor, rows: int) -> Tensor | None:
        """Return the bias of a new head, if not 0. It spares the encoder from learning how common each label is."""
        return None

    @property
    def penalty(self) -> float:
        """The factor of the squared weights, beside the summed loss, when the last layer is fitted."""
        return 1 / 6

    def label_of(self, label_id: int) -> Any:
        """Return the `label` of an example whose text is this output's name. None means that names are no help."""
        return None

    @property
    def output_scale(self) -> Scale:
        """The scale from the outputs in training to those of the saved model. Saving folds it into the last layer."""
        return Scale()

    def target_of(self, example: Example) -> Record:
        """Return an example's "target" in the form of a prediction, or {} to keep the text from the data."""
        return {}

    def calibrate(self, scored: Scored) -> Scored:
        """Choose a temperature or a threshold from a validation. Return `scored` with that choice applied."""
        return scored

    def serving_settings(self) -> ServingSettings:
        """Return what the handler needs to know about this head."""
        return {}

    def folder_settings(self, model: Any) -> ServingSettings:
        """Return what only a model folder needs to know, from the weights before `output_scale` is folded in."""
        return {}

    def state(self) -> SavedHead:
        """Return what a checkpoint keeps beside the weights."""
        return {"label_names": self.label_names}

    def load_state(self, state: SavedHead) -> None:
        """Restore what `state` returned."""
        self.label_names = state.get("label_names", self.label_names)
        self._is_stand_in = False

    # The pretrained head.

    @cached_property
    def pretrained_labels(self) -> list[str] | None:
        """The names of the pretrained head's outputs, if it is one for this task. They may be `LABEL_0` and so on."""
        config = self.backbone.config
        if not (has_head(self.backbone, self.class_suffix) and self.fits(config)):
            return None
        if self.backbone.changes_pooling:
            return None
        return [str(config.id2label[index]) for index in range(config.num_labels)]

    @property
    def is_kept(self) -> bool:
        """Whether the pretrained head was trained for all that this one predicts."""
        pretrained = self.pretrained_labels
        if pretrained is None:
            return False
        return self.label_names is None or covers(pretrained, self.label_names)

    @property
    def kept_by_name(self) -> dict[int, int]:
        """The id in the pretrained head of each output that it has too, unless that head is used as it is."""
        pretrained = self.pretrained_labels
        names = self.label_names
        if self.backbone.saved or pretrained is None or names is None or names == pretrained:
            return {}
        return shared_ids(pretrained, names)

    @property
    def is_random(self) -> bool:
        """Whether some of the weights are still those that a new head starts from."""
        return not (self.has_trained or self.backbone.saved or self.is_kept)

    @property
    def _replaces_pretrained(self) -> bool:
        return has_head(self.backbone, *_HEAD_SUFFIXES) and not self.is_kept and not self.backbone.saved

    def inherited(self, setting: str) -> Any:
        """Return a serving setting of the pretrained model, if that is a model folder of whose head some is kept."""
        if self.backbone.saved or not (self.is_kept or self.kept_by_name):
            return None
        return self.backbone.input_format.get(setting)

    def warnings(self) -> list[str]:
        """Say what becomes of a pretrained head whose labels are not this run's."""
        pretrained = self.pretrained_labels
        names = self.label_names
        base = self.backbone.pretrained
        if self.backbone.saved or pretrained is None or names is None or names == pretrained or len(pretrained) == 1:
            if self._replaces_pretrained:
                return [f"The head is new: that of {base} was trained for another task."]
            return []
        if self.kept_by_name:
            return changed_labels_warnings(base, pretrained, names)
        if self.is_kept:
            return [] if self.labels_were_given else renamed_labels_warnings(pretrained, names)
        return [new_head_warning(base, pretrained, names)]

    def adopt(self, state: SavedHead) -> None:
        """Become the head of a checkpoint, whose config the backbone has just taken."""
        vars(self).pop("pretrained_labels", None)
        self.needs_resizing = False
        self.load_state(state)

    # What a data module asks and tells.

    @property
    def labels_are_open(self) -> bool:
        """Whether the data may still name the labels."""
        return self.label_names is None or self._is_stand_in

    def name_labels(self, names: list[str]) -> None:
        """Set the labels. A pretrained head that has the same ones keeps their order, and so its weights."""
        built_for = self.label_names
        pretrained = self.pretrained_labels
        self.label_names = pretrained if pretrained and set(pretrained) == set(names) else list(names)
        if self._is_stand_in and self.label_names != built_for:
            self.needs_resizing = True
        self._is_stand_in = False

    def weigh_labels(self, counts: Sequence[int], rows: int) -> list[float] | None:
        """Take how many of the training rows have each label, and return `loss_weights`."""
        if self.class_weights == "balanced":
            self.use_weights(self.balanced_weights(counts, rows))
        elif self.class_weights == "sqrt":
            self.use_weights([math.sqrt(weight) for weight in self.balanced_weights(counts, rows)])
        elif self.class_weights:
            self.use_weights(weighting.by_name(self.class_weights, self.known_labels()))
        smoothed_counts = torch.tensor(counts) + 0.5
        self._starting_bias = self.starting_bias(smoothed_counts, rows)
        return self.loss_weights

    def known_labels(self) -> list[str]:
        """Return the names of the outputs, and raise if they are not known yet."""
        names = self.label_names or self.pretrained_labels
        if names is None:
            raise ModelError("The classes are not known yet. Pass label_names, or use the module with its data module.")
        return names

    def scored_labels(self) -> list[str]:
        """Return the names by id of all that an example to score may have for its label."""
        return [*self.known_labels(), *self.unknown_labels]

    # The layers.

    def build_model(self) -> Any:
        """Build the backbone's model with this head. If no labels are known yet, its last layer is a stand-in."""
        self._is_stand_in = self.label_names is None
        self.label_names = self.label_names or self.pretrained_labels
        replaces_pretrained = self._replaces_pretrained
        kept_by_name = self.kept_by_name
        names = self.label_names or _STAND_IN_NAMES
        config = self.backbone.config
        # transformers loads a last layer only at the size that it was saved with.
        saved_names = self.pretrained_labels if kept_by_name else None
        kept_outputs.name_outputs(config, saved_names or names)
        config.problem_type = self.problem_type
        if getattr(config, "pad_token_id", None) is None:
            tokenizer = self.backbone.tokenizer
            config.pad_token_id = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        model = self.backbone.build()
        if kept_by_name:
            kept_outputs.name_outputs(config, names)
            kept_outputs.rearrange(model, names, kept_by_name)
        elif replaces_pretrained:  # transformers keeps a head of the right size, whatever it was trained for.
            last_layer(model).reset_parameters()
        return model

    def resize(self, model: Any, fresh: Any) -> None:
        """Give `model` the last layer of a `fresh` one. What the user has done to it, such as freezing, stays."""
        kept_outputs.replace_last_layer(model, last_layer(fresh), self.known_labels())
        self.needs_resizing = False
        self.has_trained = False

    def configure(self, model: Any) -> None:
        """Apply the class weights and the starting bias, before a trainer uses the model."""
        if isinstance(self.class_weights, dict):
            self.use_weights(weighting.by_name(self.class_weights, self.known_labels()))
        if self._starting_bias is not None and self.is_random:
            bias = last_layer(model).bias
            if bias is not None:
                is_new = kept_outputs.are_new(len(bias), self.kept_by_name).to(bias.device)
                bias.data.copy_(torch.where(is_new, self._starting_bias.to(bias), bias))
        self._starting_bias = None
        self._is_stand_in = False

    def start_training(self, device: torch.device) -> None:
        """Get ready for the first step of a `fit`."""
        if self.class_weights in weighting.FROM_COUNTS and self.label_weights is None:
            raise ModelError(
                f"class_weights={self.class_weights!r} needs a data module's counts. Give a weight by label."
            )
        self.has_trained = True
        self.move_label_weights(device)

    def move_label_weights(self, device: torch.device) -> None:
        """Put the weights of the loss on a device. They are not a buffer, which half precision would round."""
        if self.label_weights is not None:
            self.label_weights = self.label_weights.to(device)

    def served_outputs(self, logits: Tensor) -> np.ndarray:
        """Return the outputs that the saved model would give in place of these, for the handler."""
        return self.output_scale.apply(logits.detach().cpu().double()).numpy()

    def records(self, examples: Sequence[Example], logits: Tensor, handler: Handler) -> list[Record]:
        """Return the handler's record for each example's row of logits, with its target if it has one."""
        records = []
        rows = self.served_outputs(logits)
        for example, row in zip(examples, rows, strict=False):  # The rows after the examples are filler.
            target = Record() if example.label is None else self.target_of(example)
            records.append(target | handler.record(row))
        return records
