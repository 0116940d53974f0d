"""Extractive question answering: an encoder marks the answer in the passage."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForQuestionAnswering

from datamodules.batch import IGNORE, NO_ANSWER, Batch, Example, Needs
from lit_models.architectures import Encoder
from lit_models.defaults.answer_spans import SQUAD_MODEL, AnswerSpanDefaults
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.answer_spans import AnswerSpanHandler, ScoredWindow, place_of
from lit_models.handlers.records import Record
from lit_models.handlers.settings import ServingSettings
from lit_models.heads import AnswerSpanHead
from lit_models.loading.backbone import ModelKind
from lit_models.metrics.answers import AnswerSpanScorer
from lit_models.metrics.table import BatchOutputs
from lit_models.panels.answer_spans import AnswerSpanPanel
from lit_models.task import Task
from lit_models.training.windows import run_windows


def _window_losses(logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
    """Return for each window the mean of the cross-entropies of its answer's start and end.

    Each softmax is over the window's own tokens, so neither its padding nor its neighbours in a row count.
    """
    assert batch.labels is not None
    by_window, is_token = batch.inputs.unpack(logits.float())
    is_padding = (is_token == 0)[:, :, None]
    log_probabilities = by_window.masked_fill(is_padding, torch.finfo(torch.float32).min).log_softmax(dim=1)
    labels = batch.labels.to(logits.device)
    losses = -log_probabilities.gather(1, labels.clamp(min=0)[:, None, :])[:, 0]
    if label_smoothing:
        uniform_losses = -log_probabilities.masked_fill(is_padding, 0).sum(dim=1) / batch.inputs.lengths[:, None]
        losses = (1 - label_smoothing) * losses + label_smoothing * uniform_losses
    return losses.masked_fill(labels == IGNORE, 0).mean(dim=1)


def _target_place(example: Example) -> Record:
    """Return where the right answer stands in the passage, if a window holds it."""
    for window in example.windows:
        if window.label not in (None, NO_ANSWER):
            start, end = place_of(example.pair or "", window.token_spans, *window.label)
            return {"target_start": start, "target_end": end}
    return {}


class ExtractiveQA(EncoderModule):
    """Answers a question by marking the answer in a passage, with any `transformers` model for that task.

    A long passage is read in overlapping windows. The scores are SQuAD's F1 and exact match.
    """

    spec = Task(
        "extractive-qa",
        "Extractive question answering",
        scores={"f1": "max", "exact_match": "max"},
        label_kinds=("answer",),
        handler=AnswerSpanHandler,
        panels=(AnswerSpanPanel,),
        defaults=AnswerSpanDefaults(),
    )
    model_kind = ModelKind(AutoModelForQuestionAnswering, Encoder)
    free_options = ("max_answer_length", "allow_no_answer")
    head: AnswerSpanHead

    def __init__(
        self,
        pretrained: str = SQUAD_MODEL,
        max_answer_length: int | None = None,
        allow_no_answer: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder to mark the answer to a question in a passage.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too. If the command line does not give one, `fit` chooses it from
                the data.
            max_answer_length: The most tokens that an answer may have. By default it is the value saved with the model,
                or 30. The `fit` command raises it if the training answers are longer.
            allow_no_answer: Whether the model may say that a passage has no answer. By default it may if its training
                data has such questions, or if it is a published model whose name says SQuAD 2.
            **kwargs: The options of `EncoderModule`.
        """
        super().__init__(pretrained, **kwargs)
        if self.backbone.pooling is not None:
            raise ModelError("An answer is marked by each token's own state. Leave out --model.pooling.")
        if self._fits_head:
            raise ModelError("A head that marks answers cannot be fitted alone. Leave out --model.fit_head.")
        self.head = AnswerSpanHead(self.backbone, max_answer_length, allow_no_answer)

    def needs(self) -> Needs:
        self._require_offsets()
        return replace(super().needs(), windowings=("spans",))

    def _require_offsets(self) -> None:
        if not self.tokenizer.is_fast:
            raise ModelError(
                f"A {type(self.tokenizer).__name__} does not say where its tokens stand in a text, so it cannot mark "
                "answers. Choose a --model.pretrained that has a tokenizer.json."
            )

    def logits(self, batch: Batch) -> Tensor:
        """Return `[rows, width, 2]`: the logits that an answer starts at each token, and that it ends there."""
        architecture = self.backbone.architecture
        if not self.backbone.takes_segments(batch):
            return architecture.padded_logits(self.model, batch)
        return architecture.answer_head(self.model, architecture.token_states(self.model, batch))

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        """Return the loss of `transformers` for each window alone, summed over the windows."""
        return _window_losses(logits, batch, label_smoothing).sum()

    def example_scorer(self) -> AnswerSpanScorer:
        return AnswerSpanScorer()

    def evaluate_batch(self, batch: Batch) -> BatchOutputs:
        """Return the summed loss, and as the outputs the two logits of each token, window after window."""
        loss_sum = torch.zeros(())
        logits_of = {}  # These two go by a window's identity.
        loss_of: dict[int, float] = {}
        for part, logits in run_windows(batch, lambda part: self(part).cpu().float(), self.model, self._trainer):
            part = replace(part, overflow=()).to(logits.device)
            by_slot = logits.detach().flatten(0, 1)
            for window, start in zip(part.examples, part.inputs.starts.tolist(), strict=False):
                logits_of[id(window)] = by_slot[start : start + len(window.input_ids)]
            if part.labels is not None:
                loss_sum = loss_sum + self.loss_sum(logits, part)
                loss_of |= dict(zip(map(id, part.examples), _window_losses(logits, part).tolist(), strict=False))

        by_window = [logits_of[id(window)] for example in batch.examples for window in example.windows]
        evaluated = BatchOutputs(loss_sum, torch.cat([torch.zeros(0, 2), *by_window]))
        if batch.labels is None:
            return evaluated
        losses = [np.array([loss_of[id(window)] for window in example.windows]) for example in batch.examples]
        return evaluated.with_token_losses(losses)

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Record]:
        """Return each answer's text, with its "start" and "end" in the passage and its "probability"."""
        if any(example.token_spans is None for example in batch.examples):
            raise ModelError("A padded batch does not show its passages. Use predict_texts.")
        if outputs is None:
            outputs = self.evaluate_batch(batch).outputs
        lengths = [len(window.input_ids) for example in batch.examples for window in example.windows]
        remaining_logits = iter(np.split(outputs.numpy(), np.cumsum(lengths)))
        handler = self.handler
        assert isinstance(handler, AnswerSpanHandler)
        records = []
        for example in batch.examples:
            windows = [ScoredWindow(window.token_spans, next(remaining_logits)) for window in example.windows]
            records.append(_target_place(example) | handler.record(handler.answer(example.pair or "", windows)))
        return records

    def serving_settings(self) -> ServingSettings:
        self._require_offsets()
        return super().serving_settings() | {"pairs": True, "pair_fields": ["question", "context"]}
