"""The base class of tasks that put a head on an encoder, such as classification and tagging."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from datamodules.batch import IGNORE, Batch, Example, Needs
from lit_models.architectures import Encoder
from lit_models.architectures.encoder import padded_sequence_logits
from lit_models.architectures.modes import in_eval_mode
from lit_models.base import TextModule
from lit_models.errors import ModelError
from lit_models.handlers.records import Record
from lit_models.handlers.settings import ServingSettings
from lit_models.heads import ClassHead, Head
from lit_models.heads.features import features_of, name_examples, sample_examples
from lit_models.heads.fitting import fit_last_layer
from lit_models.heads.joining import join_outputs, joined_with_overflow
from lit_models.heads.scale import last_layer
from lit_models.heads.unknown_labels import without_unknown_labels
from lit_models.loading import model_folder
from lit_models.loading.backbone import ModelKind
from lit_models.loading.checkpoint_content import Checkpoint, store_head
from lit_models.loading.pooling import Pooling
from lit_models.metrics.scored import Scored
from lit_models.speed import winning_windows
from lit_models.speed.sharding import is_sharded
from lit_models.speed.shortcuts import is_built_in
from lit_models.training import padded_batches
from lit_models.training.windows import run_windows

_SCORING_HOOKS = ("test_step", "evaluate_batch", "score", "predict", "example_scorer")


class EncoderModule(TextModule):
    """The base class of tasks that put a head on an encoder, such as classification and tagging.

    By default it has a `ClassHead`, and trains with the cross-entropy. For another kind of output, set `self.head` in
    the constructor and override `loss_sum`. Name your `Handler` in `spec`, and return your `Scorer` from
    `example_scorer`.
    """

    model_kind = ModelKind(AutoModelForSequenceClassification, Encoder)

    def __init__(
        self,
        pretrained: str,
        *args: Any,
        pooling: Pooling | None = None,
        fit_head: bool = False,
        freeze_embeddings: bool = False,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder with a head.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too.
            *args: The further positional arguments of `TextModule`.
            pooling: How the tokens of a text become one vector for the head. `first` takes the first token. `mean`
                averages all tokens, and works for BERT and ModernBERT. By default the model's config decides, and the
                `fit` command chooses what the base model was trained for. Tagging and extractive QA do not pool.
            fit_head: Whether to fit the head's last layer on the frozen encoder's features before the first step, so
                that training starts from a good head. Label names that are words count as examples too. If the data
                adds labels to those of a pretrained head, only the new ones are fitted. Extractive QA cannot fit its
                head. If the command line does not give it, `fit` decides from the data.
            freeze_embeddings: Whether to keep the token embeddings as they are during training. If the command line
                does not give it, `fit` decides from the data.
            **kwargs: The options of `TextModule`.
        """
        if pooling not in (None, *get_args(Pooling)):
            raise ModelError(f"--model.pooling must be first or mean, not {pooling!r}.")
        super().__init__(pretrained, *args, **kwargs)
        if freeze_embeddings and self.backbone.extra_tokens:
            raise ModelError("--model.extra_tokens could not be learned with --model.freeze_embeddings. Leave one out.")
        self.backbone.pooling = pooling
        self._fits_head = fit_head
        self._freezes_embeddings = freeze_embeddings

    @cached_property
    def head(self) -> Head:
        """The head's settings: its labels, class weights and calibration. Its layers are in `model`."""
        return ClassHead(self.backbone)

    @property
    def label_names(self) -> list[str] | None:
        """The names of the head's outputs by id, once they are known."""
        return self.head.label_names

    @property
    def training_weights(self) -> Tensor | None:
        """The weight of each label in the training loss, for use in a `loss_sum` of your own.

        It is None without `class_weights`. It is also None outside training, since `eval_loss` is not weighted.
        """
        return self.head.label_weights if self.training else None

    # Running the model.

    def forward(self, batch: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Return the `logits` of a `Batch`, joined over each text's windows. Other arguments go to the model."""
        if not isinstance(batch, Batch):
            self._fit_model_to_labels()
            return padded_batches.call_model(self.model, batch, args, kwargs)
        return self._logits_of_texts(batch) if self._has_outputs_by_sequence else self.logits(batch)

    @property
    def _has_outputs_by_sequence(self) -> bool:
        return self.model_kind.auto_class is AutoModelForSequenceClassification

    def _logits_of_texts(self, batch: Batch) -> Tensor:
        joins_by = self.spec.handler.joins_by
        if batch.owners is not None:
            assert batch.labels is not None
            return join_outputs(self.logits(batch), batch.owners, count=len(batch.labels), by=joins_by)
        if self.training and not batch.overflow:
            return self.logits(batch)
        return joined_with_overflow(run_windows(batch, self.logits, self.model, self._trainer), joins_by)

    @property
    def _has_our_forward(self) -> bool:
        """A subclass's own `forward` may expect one sequence for each example, so it gets no windows."""
        return is_built_in(type(self).forward)

    @property
    def _has_our_scoring(self) -> bool:
        """A subclass's own scoring may expect an output for every label, so it gets no others."""
        return all(is_built_in(getattr(type(self), hook)) for hook in _SCORING_HOOKS)

    def needs(self) -> Needs:
        can_join = self._has_our_forward and self._has_outputs_by_sequence
        return replace(
            super().needs(),
            windowings=("overlapping",) if can_join else (),
            tests_unknown_labels=self._has_our_scoring,
        )

    def logits(self, batch: Batch) -> Tensor:
        """Return the head's outputs, with a row for each sequence, which is a text or one of its windows."""
        if self.backbone.takes_segments(batch):
            return self.backbone.architecture.sequence_logits(self.model, batch)
        return padded_sequence_logits(self.model, batch, pad_left=self.tokenizer.padding_side == "left")

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        """Return the summed cross-entropy, with the class weights in training."""
        assert batch.labels is not None
        return nn.functional.cross_entropy(
            logits.flatten(0, -2).float(),
            batch.labels.to(logits.device).flatten(),
            weight=self.training_weights,
            ignore_index=IGNORE,
            reduction="sum",
            label_smoothing=label_smoothing,
        )

    def training_loss(self, batch: Batch) -> Tensor:
        """Train only on the windows that get a gradient, where a first pass finds just the same ones."""
        if self._finds_winning_windows and winning_windows.saves_time(batch, len(self.head.known_labels())):
            batch = winning_windows.with_winners_only(batch, self.logits, self.backbone.pad_id)
        return super().training_loss(batch)

    @property
    def _finds_winning_windows(self) -> bool:
        """With dropout, other windows would win in the second pass. Sharded devices must all run equally often."""
        if torch.compiler.is_compiling() or self.spec.handler.joins_by != "max":
            return False
        return self.hparams.get("dropout") == 0 and not is_sharded(self.model)

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Record]:
        """Return the handler's record for each example's row of outputs, with its target if it has one."""
        logits = self(batch) if outputs is None else outputs
        return self.head.records(batch.examples, logits, self.handler)

    def as_batch(self, batch: Any) -> Batch:
        """Pack a padded batch. With class weights, its loss is divided by their sum."""
        if isinstance(batch, Batch):
            return batch
        packed = super().as_batch(batch)
        if self.head.loss_weights is None or packed.labels is None:
            return packed
        return padded_batches.with_own_mean(packed, self._trainer, self.head.loss_weights)

    # What the head takes care of.

    def build_model(self) -> Any:
        model = self.head.build_model()
        if self._freezes_embeddings:
            model.get_input_embeddings().requires_grad_(False)
        return model

    def _fit_model_to_labels(self) -> None:
        """Raise if the labels are not known yet. If the model was built before they were, resize its last layer."""
        self.head.known_labels()  # Raises if there are none.
        if self.head.needs_resizing:
            self.head.resize(self.model, self._build_seeded_model())

    def configure_model(self) -> None:
        self._fit_model_to_labels()
        self.head.configure(self.model)
        super().configure_model()

    def setup(self, stage: str) -> None:
        """Fit the head of a new run, if that is asked for. The model is not sharded or compiled yet."""
        super().setup(stage)
        if stage == "fit" and self._fits_head and not self.head.has_trained and not self.backbone.saved:
            self._fit_head()

    def _fit_head(self) -> None:
        trainer = self.trainer
        splits = getattr(trainer.datamodule, "splits", None)  # type: ignore[attr-defined]
        if splits is None:
            raise ModelError("fit_head=True needs one of our data modules. Leave it out with a loader of your own.")
        self._fit_model_to_labels()
        self.head.configure(self.model)
        layer = last_layer(self.model)
        examples = sample_examples(splits["train"].examples, layer.out_features)
        if not self.input_format.get("pairs"):
            examples += name_examples(self.head, self.tokenizer, examples[0].token_types is not None)
        with in_eval_mode(self):
            features = features_of(examples, self, self.model, self.backbone, trainer)
        any_batch = padded_batches.pack_unplanned(examples[:1], [0], self.backbone)

        def loss(logits: Tensor, labels: Tensor) -> Tensor:
            return self.loss_sum(logits, replace(any_batch, labels=labels))

        was_training = self.training
        self.training = True  # The class weights count only in training.
        fit_last_layer(self.head, layer, features, loss, self.spec.handler.joins_by, trainer)
        self.training = was_training

    def on_train_start(self) -> None:
        self.head.start_training(self.device)
        super().on_train_start()

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        if self.head.unknown_labels:
            batch = without_unknown_labels(self.as_batch(batch), len(self.head.known_labels()))
        return super().test_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        super().on_test_epoch_end()
        if self.verdict is not None:
            self.verdict.unknown_labels = list(self.head.unknown_labels)

    def calibrate(self, scored: Scored) -> Scored:
        return self.head.calibrate(scored)

    def warnings(self, examples: Iterable[Example] | None) -> list[str]:
        had_other_labels = len(self.head.pretrained_labels or ()) > 1
        if self._fits_head and not had_other_labels:
            return []  # A new head was asked for, and none that the user would miss is lost.
        return self.head.warnings()

    def require_trained_head(self) -> None:
        if self.head.is_random:
            raise ModelError(
                f"{self.backbone.pretrained} has no head that is trained for this task and its labels, so its answers "
                "would be random. Fit first. On the command line, then give that run's config.yaml as --config."
            )

    def serving_settings(self) -> ServingSettings:
        self._fit_model_to_labels()
        settings = super().serving_settings() | self.head.serving_settings()
        if self._has_outputs_by_sequence and not self._has_our_forward:
            settings.pop("windowing", None)
        return settings

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder with the head's scale in its weights, so that plain `transformers` gives our answers."""
        self._fit_model_to_labels()
        model = self.model
        settings = self.serving_settings() | self.head.folder_settings(model)
        with self.head.output_scale.folded_into(last_layer(model)):
            model_folder.write(Path(folder), self.backbone, model, settings)

    # Checkpoints.

    def adopt(self, checkpoint: Checkpoint) -> None:
        super().adopt(checkpoint)
        self.head.adopt(checkpoint.module.head)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        store_head(checkpoint, self.head.state())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Take the state of the checkpoint's head. Refuse one whose labels are not those that this module has."""
        saved_head = Checkpoint.from_stored(checkpoint).module.head
        if saved_head.get("label_names", self.label_names) != self.label_names:
            raise ModelError(
                f"The checkpoint has other classes than this module. Build it with {self._class_name}"
                ".load_from_checkpoint."
            )
        self.head.load_state(saved_head)
        self.head.has_trained = True
        super().on_load_checkpoint(checkpoint)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        if self.head.needs_resizing:
            self._fit_model_to_labels()
        report = super().load_state_dict(*args, **kwargs)
        self.head.has_trained = True
        return report
