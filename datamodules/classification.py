"""Data for text classification."""

from collections.abc import Iterator, Sequence
from typing import Any

from datamodules.base import Encoder, TextDataModule
from datamodules.errors import DataError
from datamodules.labels import class_order, class_warnings, clean_label, require_classes, require_known
from datamodules.loader import Examples
from datamodules.sources.reader import Reader, Record
from datamodules.sources.roles import Role, listed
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

    label_kind = "class"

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

    def _found(self, split: str) -> Summary:
        if not (entries := self.filled_entries(split)):
            raise DataError(
                f"The model has no label names, and there is no data to take them from. Give --data.{split}."
            )
        return Summary.total([entries[0].kept.summary, entries[0].held_out.summary])

    @property
    def label_names(self) -> list[str]:
        """The classes, by id: the model's where it has them, else those in the training data."""
        if self._label_names is None:
            found, declared = self._found("train"), self.entries("train")[0].account.class_names
            if not declared:
                require_classes(found.labels, found.label_places)
            self._label_names = class_order(found.label_places, declared)
        return self._label_names

    def connect(self, model: Any, stage: str) -> None:
        """Label names go from the data to a new head, and from a trained head to the data."""
        super().connect(model, stage)
        model.input_format["pairs"] = self.pair_column is not None
        if model.label_names is None:
            head = None if stage == "fit" else model.head_labels
            if head and stage != "predict" and not model.pretrained_labels:
                # A head without names is scored against numbered labels by their numbers.
                split = "test" if stage == "test" else "train" if self.holds_out else "val"
                numbers = [str(index) for index in range(len(head))]
                head = numbers if self.entries(split) and set(self._found(split).labels) <= set(numbers) else head
            model.name_labels(head or self.label_names)
        self._label_names = model.label_names

    def label_warnings(self) -> list[str]:
        """Labels that may be no classes, and classes that cannot be learned."""
        found, trained = self._found("train"), self.splits["train"].summary.labels
        warnings = class_warnings(found.labels, found.label_places)
        if untrained := [name for name in self.label_names if name not in trained]:
            held_out = any(name in found.labels for name in untrained)
            cause = " All their rows were held out: add rows, or give --data.val." * held_out
            warnings.append(f"train has no row of {len(untrained):,} class(es): {listed(untrained)}.{cause}")
        return warnings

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
