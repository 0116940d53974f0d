"""Tagging: named entities, parts of speech and the like."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForTokenClassification

from datamodules.batch import IGNORE, Batch, Example
from datamodules.encoding.words import WordEncoder, split_words
from lit_models.architectures.encoder import at_labelled
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.tags import TagHandler, TagScheme
from lit_models.loading import vocabulary
from lit_models.metrics.entities import EntityScorer, EntityScores
from lit_models.metrics.scored import loss_columns
from lit_models.panels.entities import EntityPanel
from lit_models.task import Prediction, Task
from lit_models.training.class_weights import ClassWeights
from lit_models.training.habits import overrides
from lit_models.training.inputs import token_labels
from lit_models.training.ranks import from_all_ranks
from lit_models.training.sharding import is_sharded


def _listed(entities: list[dict[str, Any]]) -> str:
    named = (f"{each.get('text', '')} ({each['label']})".removesuffix(" (_)") for each in entities)
    return ", ".join(named) or "(no entities)"


class Tagger(EncoderModule):
    """Any `transformers` token classifier. A word's tag is that of its first token."""

    spec = Task(
        "tagging",
        "Tagging",
        scores={"f1": "max", "precision": "max", "recall": "max", "acc": "max"},
        label_kinds=("tags",),
        handler=TagHandler,
        panels=(EntityPanel,),
        blank={"prediction": [], "words": [], "entities": []},
    )
    auto_class = AutoModelForTokenClassification
    head_suffix, problem_type = "ForTokenClassification", None
    entry_points = ("training_loss",)

    def __init__(
        self,
        pretrained: str = "google-bert/bert-base-cased",
        label_names: list[str | int] | None = None,
        class_weights: ClassWeights = None,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder to give each word a tag.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            label_names: The tags, in the order of their ids, or the names of numbered ones. By
                default those in the training data.
            class_weights: For the training loss: balanced, or a weight by tag such as {O: 0.2}.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        self.take_options(label_names, class_weights)
        self.eval_metrics["f1"] = EntityScores()

    def fits_head(self, config: Any) -> bool:
        return True

    def starting_bias(self, counts: Tensor, rows: int) -> Tensor:
        """Each tag's share of the words, as the loss weighs them."""
        return (counts * (1 if self.label_weights is None else self.label_weights)).log().log_softmax(dim=0)

    def logits(self, batch: Batch) -> Tensor:
        """Laid out like the inputs."""
        if not self.takes_segments(batch):
            return self.architecture.padded_logits(self.model, batch)
        return self.architecture.token_head(self.model, self.architecture.token_states(self.model, batch))

    def training_loss(self, batch: Batch) -> Tensor:
        """From the words' first tokens alone, unless a subclass has a method that would be given all."""
        if batch.static or overrides(self, Tagger, "forward", "logits", "loss_sum") or not self.takes_segments(batch):
            return super().training_loss(batch)
        logits = self.architecture.token_head(
            self.model, self.architecture.states_at(self.model, batch, batch.labelled)
        )
        return self.loss_sum(logits, replace(batch, labels=at_labelled(batch.labels, batch)), self.label_smoothing)

    def _all_logits(self, batch: Batch) -> Iterator[tuple[Batch, Tensor]]:
        """Those of the batch and of its overflow, on the host."""
        if is_sharded(self.model):  # The devices gather weights together, so all run as often as the busiest.
            for _ in range(max(from_all_ranks(len(batch.overflow), self.trainer)) - len(batch.overflow)):
                self(batch)
        for part in (batch, *batch.overflow):
            yield part, self(part).cpu().float()

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The summed loss, and the id of the likeliest tag of each word, text by text."""
        loss, best, label_losses = torch.zeros(()), {}, {}
        for part, logits in self._all_logits(batch):
            loss = loss if part.labels is None else loss + self.loss_sum(logits, part)
            by_slot = logits.detach().flatten(0, 1).log_softmax(dim=-1).numpy()
            for window, start in zip(part.examples, part.inputs.starts.tolist(), strict=False):
                words = by_slot[start:][window.first_tokens]
                best[id(window)] = words.argmax(axis=1)
                if window.token_labels is not None:
                    label_losses[id(window)] = -words[np.arange(len(words)), window.token_labels[window.first_tokens]]
        texts = [[id(window) for window in (example, *example.overflow)] for example in batch.examples]
        tags = torch.from_numpy(np.concatenate([np.zeros(0, np.int64), *(best[at] for text in texts for at in text)]))
        if label_losses:
            by_text = [np.concatenate([label_losses[window] for window in text]) for text in texts]
            self.evaluation.note(lambda: loss_columns(by_text))
        return loss, tags

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Prediction]:
        """A tag for each of the "words", and the "entities" with their offsets in the input."""
        predicted = iter((self.assess(batch)[1] if outputs is None else outputs).tolist())
        names, scheme, found = self.names, TagScheme(self.names), []
        for example in batch.examples:
            if example.word_spans is None:
                raise ModelError("A padded batch without labels does not show its words. Use predict_texts.")
            text, spans = example.text, example.word_spans.tolist()
            tags = [names[next(predicted)] for _ in spans]
            words = [text[start:end] for start, end in spans]
            record = {"words": words, "prediction": tags, "entities": scheme.entities(text, spans, tags)}
            if example.token_labels is not None:
                ids = np.concatenate([each.token_labels for each in (example, *example.overflow)])
                target = [names[index] for index in ids[ids != IGNORE]]
                record |= {"target": target, "target_entities": scheme.entities(text, spans, target)}
            found.append(record)
        return found

    def score(self, batch: Batch, outputs: Tensor) -> list[Prediction]:
        records = self.predict(batch, outputs)
        self.eval_metrics["f1"].update(self.example_scorer(), records)
        return records

    def example_scorer(self) -> EntityScorer:
        return EntityScorer(sorted(self.names))

    def closeness(self, record: Prediction) -> float:
        """The F1 of its entities, with one right entity added: more mistakes are then always worse."""
        ours, theirs = (
            {tuple(each.values()) for each in record.get(side, ())} for side in ("entities", "target_entities")
        )
        return (2 * len(ours & theirs) + 2) / (len(ours) + len(theirs) + 2)

    def settled(self, record: Prediction) -> Prediction:
        """A sample shows its entities, where a long row of tags would be hard to read."""
        sides = {"prediction": "entities", "target": "target_entities"}
        return record | {side: _listed(record[found]) for side, found in sides.items() if found in record}

    def examples_of(self, sides: list[tuple[str, str | None]]) -> list[Example]:
        settings, spans = self.serving_settings(), [split_words(text) for text, _ in sides]
        encode = WordEncoder(self.tokenizer, settings["max_input_length"], settings.get("special_as_text", ()))
        words = [[text[start:end] for start, end in found] for (text, _), found in zip(sides, spans, strict=True)]
        examples = []
        for (text, _), found, windows in zip(sides, spans, encode(words), strict=True):
            first, *others = (
                Example(np.array(ids), first_tokens=np.array(places, dtype=int)) for ids, places in windows
            )
            first.text, first.word_spans, first.overflow = text, np.array(found, dtype=int).reshape(-1, 2), others
            examples.append(first)
        return examples

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        """A word begins at each token that has a label."""
        token_labels(examples, batch, len(self.names))
        for example in examples if with_text else ():
            firsts = example.first_tokens = np.flatnonzero(example.token_labels != IGNORE)
            parts = np.split(example.input_ids, firsts)[1:]
            words = [self.tokenizer.decode(ids.tolist(), skip_special_tokens=True).strip() for ids in parts]
            ends = np.array(list(accumulate(len(word) + 1 for word in words)), dtype=int) - 1
            example.text, example.word_spans = (
                " ".join(words),
                np.stack([ends - [*map(len, words)], ends], axis=1).astype(int),
            )

    def serving_settings(self) -> dict[str, Any]:
        return super().serving_settings() | {"pairs": False}

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder whose tokenizer gives each word the tokens that it had in training."""
        super().save_pretrained(folder)
        vocabulary.add_prefix_space(Path(folder))
