"""BERT's masked-LM: pretraining, and adapting an encoder to new text."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM

from datamodules.batch import IGNORE, Batch, Example
from lit_models.architectures import Encoder
from lit_models.architectures.encoder import at_labelled
from lit_models.base import TextModule
from lit_models.defaults.pretraining import PretrainingDefaults
from lit_models.errors import ModelError
from lit_models.handlers.masks import FilledMasks, MaskHandler
from lit_models.handlers.records import Record
from lit_models.handlers.settings import ServingSettings
from lit_models.loading.backbone import ModelKind
from lit_models.metrics import Ratio
from lit_models.metrics.table import BatchOutputs
from lit_models.speed.output_head import losses_and_predictions, require_valid_z_loss, summed_cross_entropy, with_z_loss
from lit_models.speed.shortcuts import overrides
from lit_models.task import Task
from lit_models.training import padded_batches

log = logging.getLogger(__name__)


def _labels_of(example: Example) -> np.ndarray:
    """Return the ids of the tokens to predict in an example, in order."""
    assert example.token_labels is not None
    return example.token_labels[example.token_labels != IGNORE]


class BertMLM(TextModule):
    """Trains an encoder as a masked language model, to pretrain it or to adapt it to your texts.

    Its model folder can be the `pretrained` model of any encoder task. It is scored by its loss, and by its accuracy on
    the masked tokens.
    """

    spec = Task(
        "bert-mlm",
        "Masked language model",
        scores={"loss": "min", "acc": "max"},
        label_kinds=("masks",),
        handler=MaskHandler,
        validates_first=True,
        defaults=PretrainingDefaults(rate=5e-5, batch_size=16, weight_decay=0.01),
    )
    model_kind = ModelKind(
        AutoModelForMaskedLM, Encoder, entry_points=("training_loss", "evaluate_batch"), needs_plain_lm_head=True
    )

    def __init__(self, pretrained: str = "google-bert/bert-base-uncased", z_loss: float = 0.0, **kwargs: Any) -> None:
        """Trains an encoder to fill in masked tokens.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too.
            z_loss: The weight of the z-loss, which keeps the logits from drifting. It adds the squared log of the
                softmax's normaliser to each token's training loss. 0 turns it off. `eval_loss` never includes it.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        require_valid_z_loss(z_loss)
        self.eval_metrics["acc"] = Ratio()
        self._z_loss = z_loss
        self._has_trained = False

    def build_model(self) -> Any:
        model = super().build_model()
        if self.backbone.lacks_head and not self.backbone.saved:
            log.warning(
                "The head is new: %s has none for masked-LM, so the loss starts high.", self.backbone.pretrained
            )
        return model

    def on_train_start(self) -> None:
        super().on_train_start()
        self._has_trained = True

    def require_trained_head(self) -> None:
        if self._has_trained or self.steps.checkpoint_step:
            return
        self._load_on_demand()  # Only the weights show whether the pretrained model has a head.
        if self.backbone.lacks_head:
            raise ModelError(
                f"{self.backbone.pretrained} has no head for masked-LM, so its answers would be random. Fit first."
            )

    def serving_settings(self) -> ServingSettings:
        """Keep the mask token a token, even if the base model was trained to read it as text."""
        settings = super().serving_settings()
        mask_id = self.tokenizer.mask_token_id
        as_text = [token_id for token_id in settings.get("special_as_text", []) if token_id != mask_id]
        return settings | {"pairs": False, "special_as_text": as_text}

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        padded_batches.add_token_labels(examples, batch, self.model.config.vocab_size)

    # The loss.

    def _output_layer_inputs(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the states of the predicted tokens before the output layer, and that layer's weight and bias."""
        model = self.model
        architecture = self.backbone.architecture
        states = architecture.states_at(model, batch, batch.labelled)
        output_layer = model.get_output_embeddings()
        return architecture.lm_transform(model, states[:, 0]), output_layer.weight, output_layer.bias

    def forward(self, batch: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Return the logits of a `Batch`'s `labelled` slots. Any other arguments go to the `transformers` model."""
        model = self.model
        if not isinstance(batch, Batch):
            return padded_batches.call_model(model, batch, args, kwargs)
        if self.backbone.takes_segments(batch):
            states, weight, bias = self._output_layer_inputs(batch)
            return nn.functional.linear(states, weight, bias)
        return at_labelled(self.backbone.architecture.padded_logits(model, batch), batch)

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        labelled_batch = replace(batch, labels=at_labelled(batch.labels, batch))
        return super().loss_sum(logits, labelled_batch, label_smoothing)

    def _runs_in_chunks(self, batch: Batch) -> bool:
        """Return whether the loss can do without all the logits at once. A subclass's own `loss_sum` needs them."""
        return self.backbone.takes_segments(batch) and not overrides(self, BertMLM, "loss_sum")

    def training_loss(self, batch: Batch) -> Tensor:
        labels = at_labelled(batch.labels, batch)
        if not self._runs_in_chunks(batch):
            logits = self(batch)
            loss = self.loss_sum(logits, batch, self.label_smoothing)
            return with_z_loss(loss, logits, labels, self._z_loss)
        states, weight, bias = self._output_layer_inputs(batch)
        return summed_cross_entropy(states, weight, bias, labels, self.label_smoothing, self._z_loss)

    def evaluate_batch(self, batch: Batch) -> BatchOutputs:
        """Return the summed loss, and as the outputs the likeliest token for each label, example after example."""
        labels = at_labelled(batch.labels, batch)
        is_label = labels.cpu() != IGNORE
        if self._runs_in_chunks(batch):
            states, weight, bias = self._output_layer_inputs(batch)
            losses, best_ids = losses_and_predictions(states, weight, bias, labels).cpu()
        else:
            logits = self(batch).cpu().float()
            best_ids = logits.argmax(dim=-1)
            if overrides(self, BertMLM, "loss_sum"):  # An override gives only the batch's sum.
                return BatchOutputs(self.loss_sum(logits, batch), best_ids[is_label])
            losses = nn.functional.cross_entropy(logits, labels.cpu(), reduction="none")
        losses = losses[is_label]
        label_counts = [len(_labels_of(example)) for example in batch.examples]
        evaluated = BatchOutputs(losses.sum(), best_ids[is_label].long())
        return evaluated.with_token_losses(losses.detach().split(label_counts))

    def score(self, batch: Batch, outputs: Tensor) -> None:
        """Count the tokens that are predicted right."""
        labels = np.concatenate([[], *map(_labels_of, batch.examples)])
        right = int((outputs.numpy() == labels).sum())
        self.eval_metrics["acc"].update(right, len(labels))

    # Records.

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Record]:
        """Return the likeliest token for each mask token of the input."""
        if outputs is None:
            return self._fill_masks(batch)
        return self._records_with_targets(batch, outputs)

    def _fill_masks(self, batch: Batch) -> list[Record]:
        slots = []
        mask_counts = []
        for example, start in zip(batch.examples, batch.inputs.starts.tolist(), strict=False):
            positions = np.flatnonzero(example.input_ids == self.tokenizer.mask_token_id)
            slots += (start + positions).tolist()
            mask_counts.append(len(positions))
        # Pad to the next power of two in a static batch, to keep its shapes few. Any batch needs at least one slot.
        size = 2 ** len(slots).bit_length() if batch.static else max(1, len(slots))
        filler = [0] * (size - len(slots))
        logits = self(replace(batch, labelled=torch.tensor(slots + filler))).cpu()
        handler = self.handler
        by_example = logits[: len(slots)].split(mask_counts)
        return [handler.record(FilledMasks.from_logits(mask_logits)) for mask_logits in by_example]

    def _records_with_targets(self, batch: Batch, best_ids: Tensor) -> list[Record]:
        """Show the masked tokens of an evaluation. Those that were replaced by others, or kept, are left out."""
        handler = cast(MaskHandler, self.handler)
        tokenizer = self.tokenizer
        cls_and_sep = (tokenizer.cls_token_id, tokenizer.sep_token_id)
        label_counts = [len(_labels_of(example)) for example in batch.examples]
        records: list[Record] = []
        for example, predicted in zip(batch.examples, best_ids.split(label_counts), strict=True):
            ids = example.input_ids
            is_mask = ids[example.token_labels != IGNORE] == tokenizer.mask_token_id
            # A passage has no text of its own, so it is decoded.
            text = tokenizer.decode([token_id for token_id in ids.tolist() if token_id not in cls_and_sep])
            target = handler.spell(_labels_of(example)[is_mask].tolist())
            prediction = handler.spell(predicted.numpy()[is_mask].tolist())
            records.append({"input": text, "target": target, "prediction": prediction})
        return records
