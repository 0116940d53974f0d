"""Tagging: named entities, parts of speech and the like."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForTokenClassification

from datamodules.batch import IGNORE, Batch, Example
from lit_models.architectures import Encoder
from lit_models.architectures.encoder import at_labelled
from lit_models.defaults.encoders import TagDefaults
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.records import Record
from lit_models.handlers.settings import ServingSettings
from lit_models.handlers.tags import TaggedText, TagHandler, likeliest_tags, tagged_text
from lit_models.heads import TagHead
from lit_models.heads.class_weights import ClassWeights
from lit_models.loading import vocabulary
from lit_models.loading.backbone import ModelKind
from lit_models.metrics.entities import EntityScorer
from lit_models.metrics.table import BatchOutputs
from lit_models.panels.entities import EntityPanel
from lit_models.speed.shortcuts import overrides
from lit_models.task import Task
from lit_models.training.padded_batches import add_token_labels
from lit_models.training.windows import run_windows


def _right_tags(example: Example) -> np.ndarray:
    """Return the id of the right tag of each word of a labelled text."""
    by_window = []
    for window in example.windows:
        assert window.token_labels is not None
        by_window.append(window.token_labels[window.first_tokens])
    return np.concatenate(by_window)


class Tagger(EncoderModule):
    """Tags each word of a text, as for named entities, with any `transformers` token classifier.

    A word's tag is predicted at its first token. The scores are the F1, precision and recall of whole entities, and the
    accuracy of the tags.
    """

    spec = Task(
        "tagging",
        "Tagging",
        scores={"f1": "max", "precision": "max", "recall": "max", "acc": "max"},
        label_kinds=("tags",),
        handler=TagHandler,
        panels=(EntityPanel,),
        defaults=TagDefaults(),
    )
    model_kind = ModelKind(AutoModelForTokenClassification, Encoder, entry_points=("training_loss",))

    def __init__(
        self,
        pretrained: str = "google-bert/bert-base-cased",
        label_names: list[str | int] | None = None,
        class_weights: ClassWeights = None,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder to give each word a tag.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too. If the command line does not give one, `fit` chooses it from
                the data.
            label_names: The names of the tags, in the order of their ids. If the data has numbers for tags, these are
                their names. By default the tags are those in the training data.
            class_weights: How much each tag counts in the training loss. `balanced` makes all tags count equally,
                however common they are. `sqrt` takes the square roots of those weights. A dictionary such as `{O: 0.2}`
                gives weights by name, and the other tags get 1. By default there are no weights, though the `fit`
                command may choose some from the data.
            **kwargs: The options of `EncoderModule`.
        """
        super().__init__(pretrained, **kwargs)
        if self.backbone.pooling is not None:
            raise ModelError("A tagger reads each word's own state, and pools nothing. Leave out --model.pooling.")
        self.head = TagHead(self.backbone, label_names, class_weights)

    def logits(self, batch: Batch) -> Tensor:
        """Return the logits of every token, laid out like the inputs."""
        model = self.model
        architecture = self.backbone.architecture
        if not self.backbone.takes_segments(batch):
            return architecture.padded_logits(model, batch)
        return architecture.token_head(model, architecture.token_states(model, batch))

    def training_loss(self, batch: Batch) -> Tensor:
        """Run the last layer only on each word's first token, unless a subclass's method expects all tokens."""
        needs_all_tokens = batch.static or overrides(self, Tagger, "forward", "logits", "loss_sum")
        if needs_all_tokens or not self.backbone.takes_segments(batch):
            return super().training_loss(batch)
        architecture = self.backbone.architecture
        states = architecture.states_at(self.model, batch, batch.labelled)
        logits = architecture.token_head(self.model, states)
        first_tokens = replace(batch, labels=at_labelled(batch.labels, batch))
        return self.loss_sum(logits, first_tokens, self.label_smoothing)

    def example_scorer(self) -> EntityScorer:
        return EntityScorer(sorted(self.head.scored_labels()))

    def evaluate_batch(self, batch: Batch) -> BatchOutputs:
        """Return the summed loss, and as the outputs the tags' log probabilities for each word, text after text."""
        loss_sum = torch.zeros(())
        by_window = {}  # The log probabilities of the words that a window tags, by the window's identity.
        for part, logits in run_windows(batch, lambda part: self(part).cpu().float(), self.model, self._trainer):
            if part.labels is not None:
                loss_sum = loss_sum + self.loss_sum(logits, part)
            by_slot = logits.detach().flatten(0, 1).log_softmax(dim=-1).numpy()
            for window, start in zip(part.examples, part.inputs.starts.tolist(), strict=False):
                by_window[id(window)] = by_slot[start:][window.first_tokens]

        by_text = [np.zeros((0, len(self.head.known_labels())), dtype=np.float32)]  # A batch may have no text.
        word_losses = []
        for example in batch.examples:
            by_word = np.concatenate([by_window[id(window)] for window in example.windows])
            by_text.append(by_word)
            if example.token_labels is not None:
                right_tags = _right_tags(example)
                known_words = np.flatnonzero(right_tags < by_word.shape[1])
                word_losses.append(-by_word[known_words, right_tags[known_words]])
        return BatchOutputs(loss_sum, torch.from_numpy(np.concatenate(by_text))).with_token_losses(word_losses)

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Record]:
        """Return a tag for each of the "words", and the "entities" with their offsets and probabilities."""
        if any(example.word_spans is None for example in batch.examples):
            raise ModelError("A padded batch without labels does not show its words. Use predict_texts.")
        if outputs is None:
            outputs = self.evaluate_batch(batch).outputs
        remaining_tags = likeliest_tags(outputs.numpy())
        handler = self.handler
        handler.label_names = self.head.scored_labels()  # A test's targets may have tags that the model lacks.
        records = []
        for example in batch.examples:
            assert example.word_spans is not None
            spans = example.word_spans.tolist()
            tags, remaining_tags = np.split(remaining_tags, [len(spans)])
            record = handler.record(tagged_text(example.text, spans, tags))
            if example.token_labels is not None:
                target = handler.record(TaggedText(example.text, spans, _right_tags(example).tolist()))
                record["target"] = target["prediction"]
                record["target_entities"] = target["entities"]
            records.append(record)
        return records

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        """Take the labels of a padded batch. A word begins at each token that has one."""
        add_token_labels(examples, batch, len(self.head.known_labels()))
        if with_text:
            for example in examples:
                self._spell_words(example)

    def _spell_words(self, example: Example) -> None:
        """Give an example of a padded batch its words, and a text that has them with spaces between."""
        example.first_tokens = np.flatnonzero(example.token_labels != IGNORE)
        _, *ids_by_word = np.split(example.input_ids, example.first_tokens)
        words = [self.tokenizer.decode(ids.tolist(), skip_special_tokens=True).strip() for ids in ids_by_word]
        spans = []
        start = 0
        for word in words:
            spans.append((start, start + len(word)))
            start += len(word) + 1
        example.text = " ".join(words)
        example.word_spans = np.array(spans, dtype=int).reshape(-1, 2)

    def serving_settings(self) -> ServingSettings:
        return super().serving_settings() | {"pairs": False}

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder whose tokenizer gives each word the tokens that it had in training."""
        super().save_pretrained(folder)
        vocabulary.add_prefix_space(Path(folder))
