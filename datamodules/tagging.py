"""Data for tagging: named entities, parts of speech and the like."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from datamodules import input_format
from datamodules.batching.examples import Examples
from datamodules.contract import Model
from datamodules.encoding.words import WordSplitting
from datamodules.errors import DataError
from datamodules.input_format import Reading
from datamodules.labelled_text import LabelledTextDataModule
from datamodules.labels.tags import TagLabels
from datamodules.labels.word_splitting import learn_splitting
from datamodules.sources.offsets import counting_named
from datamodules.sources.reader import Reader
from datamodules.sources.record import Record
from datamodules.sources.roles import Role
from datamodules.sources.table import Shard
from datamodules.tokens.building import RecordEncoder
from datamodules.tokens.cache import Encoded, Stored
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer
from datamodules.tokens.windows import WindowExamples, encode_words

_ROWS_TO_LEARN_FROM = 2000
_INPUT_NAMES = (("tokens", "words", "token", "word"), ("text", "sentence"))
_TARGET_NAMES = (
    ("ner_tags", "ner"),
    ("tags", "tag", "labels", "label", "entities", "spans"),
    ("upos", "pos_tags", "pos"),
)


class TaggingDataModule(LabelledTextDataModule):
    """Reads words with a tag each, or texts with labelled spans.

    A text of more than `max_input_length` tokens is read in overlapping windows.
    """

    label_files = ("labels.txt", "tags.txt")
    file_options = (*LabelledTextDataModule.file_options, "offsets")

    def __init__(self, offsets: str | None = None, keep_outer_spans: bool = False, **kwargs: Any) -> None:
        """Set up the data. It may be CoNLL, lists of words and tags, or texts with the offsets of their spans.

        Args:
            offsets: What the start and the end of a span count, which is `characters`, `utf16`, `bytes`, `words`, or
                `lf` for characters with a CRLF as one. Add `_inclusive`, as in `words_inclusive`, if the end is the
                span's last unit and not the one after it. By default this is inferred from how well the spans fit their
                texts.
            keep_outer_spans: Whether to keep the longer of two spans that overlap, and leave out the other. By default
                spans that overlap are an error.
            **kwargs: The options of `LabelledTextDataModule`.
        """
        super().__init__(**kwargs)
        if self.pair_column is not None:
            raise DataError("Tagging takes single texts. Leave out --data.pair_column.")
        if self.read_settings.options.template:
            raise DataError("Tags and offsets belong to one column's text. Leave out --data.input_template.")
        if offsets is not None:
            counting_named(offsets)
        self.read_settings.options = replace(self.read_settings.options, offsets=offsets)
        self.labels = TagLabels(self.entries, self.listed_labels, keep_outer_spans)

    def connect(self, model: Model, stage: str) -> None:
        """Split raw text as the model's training words were split. A new run learns that from its first rows."""
        trained_format = input_format.for_stage(model.needs(), stage).input_format
        if trained_format or stage != "fit":
            self.labels.splitting = WordSplitting.from_stored(trained_format.get("word_splitting"))
        else:
            self.labels.splitting = WordSplitting()
            with suppress(DataError):  # The real reading explains it.
                self.labels.splitting = learn_splitting(islice(self.entries.read_rows("train"), _ROWS_TO_LEARN_FROM))
        super().connect(model, stage)

    def _reading(self) -> Reading:
        reading = super()._reading()
        if self.labels.splitting != WordSplitting():
            reading["word_splitting"] = self.labels.splitting.as_stored()
        return reading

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

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        for record in super().records(split, shards, reader):
            if record.words is None:
                record = record._replace(words=self.labels.splitting.split(str(record.input)))
            yield record

    def encoder(self, split: str) -> RecordEncoder:
        """Add to the cache's key all that decides the words and their tags."""
        encoder = super().encoder(split)
        return replace(encoder, settings=(encoder.settings, self.labels.splitting, self.labels.keeps_outer_spans))

    def encode(
        self, split: str, records: Sequence[Record], tokenizers: ThreadLocalTokenizer, row_format: RowFormat
    ) -> Encoded:
        return encode_words(records, tokenizers, row_format)

    def examples(self, split: str, stored: list[Stored]) -> Examples:
        tag_ids = None if split == "predict" else self.labels.ids(stored[0].summary.label_places)
        return WindowExamples(stored[0], tag_ids, by_window=split == "train")
