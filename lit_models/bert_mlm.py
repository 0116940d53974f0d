"""BERT's masked-LM: pretraining, and adapting an encoder to new text."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM

from datamodules.batch import IGNORE, Batch, Example
from lit_models.architectures import Encoder
from lit_models.architectures.encoder import at_labelled
from lit_models.base import TextModule
from lit_models.errors import ModelError
from lit_models.handlers.masks import MaskHandler
from lit_models.metrics import Ratio
from lit_models.metrics.scored import loss_columns
from lit_models.speed.output_head import losses_and_predictions, summed_cross_entropy
from lit_models.task import Prediction, Task
from lit_models.training.habits import overrides
from lit_models.training.inputs import token_labels

log = logging.getLogger(__name__)


class BertMLM(TextModule):
    """Any `transformers` masked-LM. Where its family packs, the head runs only on the tokens that are predicted."""

    spec = Task(
        "bert-mlm",
        "Masked language model",
        scores={"loss": "min", "acc": "max"},
        label_kinds=("masks",),
        handler=MaskHandler,
        blank={"prediction": [], "probabilities": []},
    )
    auto_class = AutoModelForMaskedLM
    architecture_class = Encoder
    entry_points = ("training_loss", "assess")
    validates_first = True

    def __init__(self, pretrained: str = "google-bert/bert-base-uncased", **kwargs: Any) -> None:
        """Trains an encoder to fill in masked tokens. Its model folder is a base for every encoder task.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        self.eval_metrics["acc"] = Ratio()
        self._has_trained = False

    @property
    def supports_packing(self) -> bool:
        return super().supports_packing and self.architecture.has_plain_lm_head

    def build_model(self) -> Any:
        model = self.backbone.build()
        if self.backbone.lacks_head and not self.backbone.saved:
            log.warning(
                "The head is new: %s has none for masked-LM, so the loss starts high.", self.backbone.pretrained
            )
        return model

    def require_trained_head(self) -> None:
        _ = self.model
        if self.backbone.lacks_head:
            raise ModelError(
                f"{self.backbone.pretrained} has no head for masked-LM, so its answers would be random. Fit first."
            )

    def on_train_start(self) -> None:
        super().on_train_start()
        self._has_trained = True

    def _require_fitted(self) -> None:
        if not (self._has_trained or self.checkpoint_step):
            self.require_trained_head()

    def on_test_start(self) -> None:
        self._require_fitted()

    on_predict_start = on_test_start

    def _head_arguments(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        states, head = (
            self.architecture.states_at(self.model, batch, batch.labelled),
            self.model.get_output_embeddings(),
        )
        return self.architecture.lm_transform(self.model, states[:, 0]), head.weight, head.bias

    def forward(self, batch: Any = None, *args: Any, **kwargs: Any) -> Any:
        """For a `Batch`, the logits of its `labelled` slots. Anything else is for `padded_forward`."""
        if not isinstance(batch, Batch):
            return self.padded_forward(*[batch] * (batch is not None), *args, **kwargs)
        if self.takes_segments(batch):
            return nn.functional.linear(*self._head_arguments(batch))
        return at_labelled(self.architecture.padded_logits(self.model, batch), batch)

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        return super().loss_sum(logits, replace(batch, labels=at_labelled(batch.labels, batch)), label_smoothing)

    def _runs_in_chunks(self, batch: Batch) -> bool:
        """Without all the logits at once, unless a subclass has a `loss_sum` that needs them."""
        return self.takes_segments(batch) and not overrides(self, BertMLM, "loss_sum")

    def training_loss(self, batch: Batch) -> Tensor:
        if not self._runs_in_chunks(batch):
            return super().training_loss(batch)
        labels = at_labelled(batch.labels, batch)
        return summed_cross_entropy(*self._head_arguments(batch), labels, self.label_smoothing)

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The summed loss, and the likeliest token for each label, example by example."""
        labels = at_labelled(batch.labels, batch)
        counted = labels.cpu() != IGNORE
        if self._runs_in_chunks(batch):
            losses, best = losses_and_predictions(*self._head_arguments(batch), labels).cpu()
        else:
            logits = self(batch).cpu().float()
            if overrides(self, BertMLM, "loss_sum"):  # It gives no loss for each example.
                return self.loss_sum(logits, batch), logits.argmax(dim=-1)[counted]
            losses, best = nn.functional.cross_entropy(logits, labels.cpu(), reduction="none"), logits.argmax(dim=-1)
        counts = [int(np.sum(each.token_labels != IGNORE)) for each in batch.examples]
        self.evaluation.note(lambda: loss_columns(losses[counted].detach().split(counts)))
        return losses[counted].sum(), best[counted].long()

    def score(self, batch: Batch, outputs: Tensor) -> None:
        labels = np.concatenate([[], *(each.token_labels for each in batch.examples)])
        self.eval_metrics["acc"].update(int((outputs.numpy() == labels[labels != IGNORE]).sum()), len(outputs))

    def _spell(self, ids: np.ndarray) -> list[str]:
        return MaskHandler(None, self.tokenizer, {}).spell(ids.tolist())

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Prediction]:
        """The likeliest token for each mask token of the input."""
        return self._fill_masks(batch) if outputs is None else self._beside_targets(batch, outputs.numpy())

    def _fill_masks(self, batch: Batch) -> list[Prediction]:
        masks = [np.flatnonzero(each.input_ids == self.tokenizer.mask_token_id) for each in batch.examples]
        starts = batch.inputs.starts.tolist()
        slots = [start + place for start, places in zip(starts, masks, strict=False) for place in places.tolist()]
        size = 2 ** len(slots).bit_length() if batch.static else max(1, len(slots))
        logits = self(replace(batch, labelled=torch.tensor(slots + [0] * (size - len(slots)))))
        best, ends = logits.cpu().float().softmax(dim=-1).max(dim=-1), np.cumsum(list(map(len, masks)), dtype=int)
        parts = (np.split(each.numpy(), ends)[:-1] for each in best)
        return [
            {"prediction": self._spell(ids), "probabilities": [round(each, 6) for each in shares.tolist()]}
            for shares, ids in zip(*parts, strict=True)
        ]

    def _beside_targets(self, batch: Batch, best: np.ndarray) -> list[Prediction]:
        """A passage has no text of its own, so it is decoded. Tokens that were replaced or kept are not shown."""
        tokenizer, found = self.tokenizer, list[Prediction]()
        marks = [tokenizer.cls_token_id, tokenizer.sep_token_id]
        for example in batch.examples:
            assert example.token_labels is not None
            ids, places = example.input_ids, np.flatnonzero(example.token_labels != IGNORE)
            own, best, shown = best[: len(places)], best[len(places) :], ids[places] == tokenizer.mask_token_id
            found.append(
                {
                    "input": tokenizer.decode([index for index in ids.tolist() if index not in marks]),
                    "target": self._spell(example.token_labels[places[shown]]),
                    "prediction": self._spell(own[shown]),
                }
            )
        return found

    def closeness(self, record: Prediction) -> float:
        """The share of its masks that are filled right."""
        target = record.get("target", [])
        return sum(map(str.__eq__, record["prediction"], target)) / len(target) if target else 1.0

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        token_labels(examples, batch, self.model.config.vocab_size)

    def serving_settings(self) -> dict[str, Any]:
        """The mask token stays a token, whatever the base model was trained for."""
        settings = super().serving_settings()
        as_text = [each for each in settings.get("special_as_text", []) if each != self.tokenizer.mask_token_id]
        return settings | {"pairs": False, "special_as_text": as_text}
