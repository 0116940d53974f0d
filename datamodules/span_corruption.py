"""Data for T5's span-corruption pretraining."""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

from datamodules.base import EncodeRecords, TextDataModule
from datamodules.batching.examples import Examples
from datamodules.batching.plan import derive_seed
from datamodules.errors import DataError
from datamodules.labels.text import SalientLabels, SpanLabels
from datamodules.sources.reader import Reader, Record
from datamodules.sources.roles import DOCUMENT_NAMES, Role, normal_name
from datamodules.sources.table import Shard
from datamodules.tokens.cache import Entry, Stored
from datamodules.tokens.corpus import Chunks, encode_documents
from datamodules.tokens.corruption import SpanCorruption, sentinel_ids
from datamodules.tokens.salient import LONGEST_SPAN, SalientSentences, encode_sentences
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer
from datamodules.tokens.views import Mixture


class SpanCorruptionDataModule(TextDataModule):
    """Documents, joined and cut into chunks whose corrupted input is exactly `max_input_length`; or sentences."""

    labels: Any = SpanLabels()

    def __init__(
        self,
        noise_density: float = 0.15,
        mean_span_length: float = 3.0,
        weights: list[float] | None = None,
        objective: Literal["random_spans", "salient_spans"] = "random_spans",
        spans_column: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        """Reads documents, and masks spans of them.

        Args:
            noise_density: The share of tokens that are masked.
            mean_span_length: The mean number of tokens in a masked span.
            weights: One for each source of train: its share of the examples. Without them, each
                source counts by its size.
            objective: salient_spans masks one name, date or number in each sentence that has any.
            spans_column: For salient_spans, the names of each document, as a tagger predicts its
                entities. By default entities or spans, if there is such a column.
            **kwargs: The options of `TextDataModule`.
        """
        super().__init__(**kwargs)
        if not 0 < noise_density < 1:
            raise DataError(f"--data.noise_density must lie between 0 and 1, not {noise_density}.")
        if not 1 <= mean_span_length < math.inf:
            raise DataError(f"--data.mean_span_length must be at least 1, not {mean_span_length}.")
        sources = len(self.sources.given["train"])
        if weights is not None and (len(weights) != sources or not all(0 < each < math.inf for each in weights)):
            raise DataError(
                f"--data.weights needs one positive number for each of the {sources} source(s) of --data.train, "
                f"not {weights}."
            )
        if objective not in ("random_spans", "salient_spans"):
            raise DataError(f"--data.objective is random_spans or salient_spans, not {objective!r}.")
        self.objective, self.spans_column, self._is_salient = objective, spans_column, objective == "salient_spans"
        if self._is_salient and ((noise_density, mean_span_length) != (0.15, 3.0) or self.options.template):
            unused = "--data.noise_density, .mean_span_length and .input_template"
            raise DataError(f"salient_spans masks one span of one column's text. Leave out {unused}.")
        if spans_column is not None and not self._is_salient:
            raise DataError("--data.spans_column needs --data.objective salient_spans.")
        self.labels = SalientLabels() if self._is_salient else self.labels
        self.noise_density = noise_density
        self.mean_span_length = mean_span_length
        self.weights = weights

    @cached_property
    def corruption(self) -> SpanCorruption:
        """The corruption, with this tokenizer's sentinels."""
        if not (sentinels := sentinel_ids(self.tokenizer)):
            raise DataError(
                "The tokenizer has no sentinels (<extra_id_0> and so on), which span corruption needs. "
                "Use a T5 tokenizer, or make one with the tokenizer command."
            )
        return SpanCorruption(self.noise_density, self.mean_span_length, sentinels, self.tokenizer.eos_token_id)

    @cached_property
    def chunk_length(self) -> int:
        return self.corruption.raw_length(self.max_input_length)

    def unload(self) -> None:
        super().unload()
        for name in ("corruption", "chunk_length"):
            vars(self).pop(name, None)

    def input_format(self) -> dict[str, Any]:
        """With the length of a target, so that the model can generate a whole one."""
        length = LONGEST_SPAN + 2 if self._is_salient else self.corruption.lengths(self.chunk_length)[1]
        return super().input_format() | {"max_target_length": length, "seed": self.seed}

    def marks(self) -> set[int]:
        """A text to predict for marks its gaps with sentinels."""
        return super().marks() | set(self.corruption.sentinels)

    def roles(self, split: str) -> list[Role]:
        if self._is_salient and split != "predict":
            text = Role("input", DOCUMENT_NAMES[::2], self.input_column, foreign=("words", "prediction"))
            spans = {"optional": self.spans_column is None, "general": False, "classes": True}
            names, flag = (("entities", "spans"),), "--data.spans_column"
            return [text, Role("target", names, self.spans_column, **spans, holds="tags", flag=flag)]  # type: ignore[arg-type]
        return [Role("input", DOCUMENT_NAMES, self.input_column, general=split == "predict")]

    def reader(self, split: str) -> Reader:
        return Reader(self.roles(split), self.options, "keep" if split == "predict" else "skip")

    def shard_groups(self, split: str) -> list[list[Shard]]:
        """Weighted sources are kept apart."""
        return self.sources.shards(split) if split == "train" and self.weights else super().shard_groups(split)

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        """Documents as text, or as token ids that fit the tokenizer."""
        if self._is_salient:
            yield from super().records(split, shards, reader)
            return
        size, sentinels = len(self.tokenizer), set(self.corruption.sentinels)
        for record in reader.records(shards):
            if isinstance(record.input, str) and normal_name(reader.account.columns.get("input", "")) == "input_ids":
                record = record._replace(input=re.findall(r"[^\s,\[\]]+", record.input))
            ids = record.input if isinstance(record.input, list) else ()
            if odd := [t for t in ids if not (t.isdecimal() and len(t) < 10 and int(t) < size) or int(t) in sentinels]:
                reader.bad_row(
                    record.place, f"{odd[0][:20]!r} is a sentinel, or no token id of a vocabulary of {size:,}"
                )
            else:
                yield record

    def encoder(self, split: str) -> tuple[EncodeRecords, object]:
        """The cached stream does not depend on the chunk length or the noise."""
        if split == "predict":
            return super().encoder(split)
        tokenizers = ThreadLocalTokenizer(self.tokenizer)
        if self._is_salient:
            reserved = (*self.corruption.sentinels, self.tokenizer.eos_token_id, self.tokenizer.pad_token_id)
            form = RowFormat("", self.max_input_length, None, reserved)
            return lambda records: encode_sentences(records, tokenizers, form), form
        _ = self.chunk_length  # Settings that cannot work are refused before hours of tokenising.
        return lambda records: encode_documents(records, tokenizers, self.corruption.sentinels), "stream"

    def filled_entries(self, split: str) -> list[Entry]:
        for entry in self.entries(split) if self._is_salient and split != "predict" else ():
            if entry.kept.summary.rows and not len(entry.kept):
                raise DataError(f"{self.sources.describe(split)} has no sentence with a name, a date or a number.")
        return super().filled_entries(split)

    def examples(self, split: str, stored: list[Stored]) -> Examples:
        """Chunks. Evaluation has the same noise in every run, so that its losses can be compared."""
        if split == "predict":
            return super().examples(split, stored)
        parts: list[Examples] = []
        for number, stream in enumerate(stored):
            seed = derive_seed(self.seed if split == "train" else split, number)
            if self._is_salient:
                marks = self.corruption.sentinels[0], self.corruption.eos_id
                parts.append(SalientSentences(stream, self.max_input_length, *marks, seed))
                continue
            if len(stream) < (self.chunk_length if split == "train" else 2):
                source = self.sources.given["train"][number] if self.weights else self.sources.describe(split)
                raise DataError(
                    f"{source} gives {len(stream):,} {split} tokens, and one chunk takes {self.chunk_length:,}. "
                    "Add text, or lower --data.max_input_length."
                )
            parts.append(Chunks(stream, min(self.chunk_length, len(stream)), self.corruption, seed))
        return parts[0] if len(parts) == 1 else Mixture(parts, self.weights if split == "train" else None, self.seed)
