"""Data for tagging: named entities, parts of speech and the like."""

from collections.abc import Sequence
from typing import Any

from datamodules.batching.examples import Examples
from datamodules.errors import DataError
from datamodules.labelled_text import LabelledTextDataModule
from datamodules.labels.tags import TagLabels
from datamodules.sources.reader import Record
from datamodules.sources.roles import Role
from datamodules.tokens.cache import Encoded, Stored
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer
from datamodules.tokens.windows import WindowExamples, encode_words

_INPUT_NAMES = (("tokens", "words", "token", "word"), ("text", "sentence"))
_TARGET_NAMES = (
    ("ner_tags", "ner"),
    ("tags", "tag", "labels", "label", "entities", "spans"),
    ("upos", "pos_tags", "pos"),
)


class TaggingDataModule(LabelledTextDataModule):
    """Words with a tag each, or texts with spans. A text over `max_input_length` is read in overlapping windows."""

    label_files = ("labels.txt", "tags.txt")

    def __init__(self, **kwargs: Any) -> None:
        """Reads CoNLL, lists of words and tags, or texts with character spans.

        Args:
            **kwargs: The options of `LabelledTextDataModule`.
        """
        super().__init__(**kwargs)
        if self.pair_column is not None:
            raise DataError("Tagging takes single texts. Leave out --data.pair_column.")
        if self.read_settings.options.template:
            raise DataError("Tags and offsets belong to one column's text. Leave out --data.input_template.")
        self.labels = TagLabels(self.entries, self.listed_labels)

    def roles(self, split: str) -> list[Role]:
        words = Role("input", usual=_INPUT_NAMES, given=self.input_column)
        tags = Role(
            "target",
            usual=_TARGET_NAMES,
            given=self.target_column,
            optional=split == "predict",
            classes=True,
            holds="tags",
        )
        return [words, tags]

    def encode(
        self, split: str, records: Sequence[Record], tokenizers: ThreadLocalTokenizer, row_format: RowFormat
    ) -> Encoded:
        return encode_words(records, tokenizers, row_format)

    def examples(self, split: str, stored: list[Stored]) -> Examples:
        tag_ids = None if split == "predict" else self.labels.ids(stored[0].summary.label_places)
        return WindowExamples(stored[0], tag_ids, by_window=split == "train")
