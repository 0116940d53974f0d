"""Data for text classification."""

from collections.abc import Iterator, Sequence
from typing import Any

from datamodules.base import Encoder, TextDataModule
from datamodules.errors import DataError
from datamodules.labels import class_order, clean_label, require_known
from datamodules.loader import Examples
from datamodules.sources.reader import Reader, Record
from datamodules.sources.roles import Role
from datamodules.sources.table import Shard
from datamodules.tokens.cache import Encoded, Stored, Summary
from datamodules.tokens.rows import RowExamples

MAX_CLASSES = 100_000
_INPUT_NAMES = (
    ("text", "sentence"),
    ("sentence1", "premise", "review", "content", "message", "utterance", "tweet", "question"),
)
_PAIR_NAMES = (
    ("sentence2", "hypothesis", "text_pair", "text2", "question", "question2"),
    "For sentence pairs, give --data.pair_column.",
)
_LABEL_NAMES = (("label", "labels", "category", "class", "intent", "sentiment"),)


class ClassificationDataModule(TextDataModule):
    """Rows of a text, or a pair of texts, and a label."""

    def __init__(
        self, target_column: int | str | None = None, pair_column: int | str | None = None, **kwargs: Any
    ) -> None:
        """Nothing is read until it is needed.

        Args:
            target_column: The labels: a name, or a position from 0. Inferred when absent.
            pair_column: The second text of a sentence pair: a name, or a position from 0.
            **kwargs: The options of `TextDataModule`.
        """
        super().__init__(**kwargs)
        self.target_column = target_column
        self.pair_column = pair_column
        self._label_names: list[str] | None = None

    @property
    def label_names(self) -> list[str]:
        """The classes, by id: the model's where it has them, else those in the training data."""
        if self._label_names is None:
            if not (entries := self.filled_entries("train")):
                raise DataError(
                    "The model has no label names, and there is no data to take them from. Give --data.train."
                )
            found = Summary.total([entries[0].kept.summary, entries[0].held_out.summary])
            self._label_names = class_order(found.label_places, entries[0].account.class_names)
        return self._label_names

    def connect(self, model: Any, stage: str) -> None:
        """Label names go from the data to a new head, and from a trained head to the data."""
        super().connect(model, stage)
        model.input_format["pairs"] = self.pair_column is not None
        if model.label_names is None:
            model.name_labels(
                model.pretrained_labels if stage != "fit" and model.pretrained_labels else self.label_names
            )
        self._label_names = model.label_names

    def roles(self, split: str) -> list[Role]:
        """A text, the second text if there are pairs, and a label, which prediction does without."""
        pair = [] if self.pair_column is None else [Role("pair", given=self.pair_column)]
        label = Role("target", _LABEL_NAMES, self.target_column, optional=split == "predict", classes=True)
        return [Role("input", _INPUT_NAMES, self.input_column, partners=_PAIR_NAMES), *pair, label]

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        """Rows with one label each, without the spaces around it."""
        seen: set[str] = set()
        for record in reader.records(shards):
            if len(record.targets) > 1 and split != "predict":
                reader.bad_row(record.place, f"{len(record.targets)} labels where one is needed")
                continue
            labels = tuple(map(clean_label, record.targets))
            if split != "predict":
                seen.update(labels)
            if len(seen) > MAX_CLASSES:
                raise DataError(f"{record.place}: over {MAX_CLASSES:,} different labels. Check --data.target_column.")
            yield record._replace(targets=labels)

    def encoder(self, split: str) -> tuple[Encoder, object]:
        """Labels are cached by name, so that one cache serves any order of classes."""
        encode, settings = super().encoder(split)

        def encode_and_count(records: Sequence[Record]) -> Encoded:
            encoded = encode(records)
            for record in records if split != "predict" else ():
                encoded.summary.labels[record.targets[0]] += 1
                encoded.summary.label_places.setdefault(record.targets[0], record.place)
            return encoded

        return encode_and_count, settings

    def examples(self, split: str, stored: list[Stored]) -> Examples:
        """Examples with their class ids."""
        if split == "predict":
            return RowExamples(stored[0])
        require_known(stored[0].summary.label_places, self.label_names)
        return RowExamples(stored[0], {name: index for index, name in enumerate(self.label_names)})
