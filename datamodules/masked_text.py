"""Data for masked-LM."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from datamodules.base import TextDataModule
from datamodules.batching.examples import Examples
from datamodules.batching.plan import derive_seed
from datamodules.errors import DataError
from datamodules.labels.text import MaskLabels
from datamodules.sources.reader import Reader
from datamodules.sources.record import Record
from datamodules.sources.roles import DOCUMENT_NAMES, Role
from datamodules.sources.table import Shard
from datamodules.tokens.cache import Encoded, Stored
from datamodules.tokens.masking import MaskedPassages, Masking, encode_passages
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer


class MaskedTextDataModule(TextDataModule):
    """Reads documents for masked language modelling, as in the pretraining of BERT.

    Documents are not joined. One of more than `max_input_length` tokens is cut into several passages.
    """

    labels = MaskLabels()

    def __init__(self, mask_probability: float = 0.15, whole_words: bool = False, **kwargs: Any) -> None:
        """Set up the data. The masks are drawn anew in each epoch.

        Args:
            mask_probability: The share of tokens that the model has to predict. At least one is chosen in each passage.
            whole_words: Whether to mask all tokens of a word together. By default each token is chosen on its own.
            **kwargs: The options of `TextDataModule`.
        """
        super().__init__(**kwargs)
        if not 0 < mask_probability < 1:
            raise DataError(f"--data.mask_probability must lie between 0 and 1, not {mask_probability}.")
        self.mask_probability = mask_probability
        self.whole_words = whole_words

    def reserved_token_ids(self) -> set[int]:
        """Reserve the mask token too, with which a text to predict for marks its gaps."""
        if self.tokenizer.mask_token_id is None:
            raise DataError("The tokenizer has no mask token. Use an encoder such as BERT; for T5, use --config mlm.")
        return super().reserved_token_ids() | {self.tokenizer.mask_token_id}

    def roles(self, split: str) -> list[Role]:
        text_names = tuple(group for group in DOCUMENT_NAMES if "input_ids" not in group)
        return [Role("input", usual=text_names, given=self.input_column, general=split == "predict")]

    def reader(self, split: str) -> Reader:
        """Return a reader that passes over blank documents."""
        blank_inputs = "keep" if split == "predict" else "skip"
        return Reader(self.roles(split), self.read_settings.options, blank_inputs=blank_inputs)

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        for record in reader.records(shards):
            if isinstance(record.input, str):
                yield record
            else:
                reader.bad_row(record.place, "the cell holds a list where text is needed")

    def encode(
        self, split: str, records: Sequence[Record], tokenizers: ThreadLocalTokenizer, row_format: RowFormat
    ) -> Encoded:
        """Cut documents into passages. A text to predict for stays one row, and should have a mask token."""
        if split != "predict":
            # In a document, the mask token's text is ordinary text.
            as_text = (*row_format.as_text, self.tokenizer.mask_token_id)
            return encode_passages(records, tokenizers, replace(row_format, as_text=as_text))
        encoded = super().encode(split, records, tokenizers, row_format)
        mask = self.tokenizer.mask_token
        without_mask = sum(mask not in record.input for record in records if str(record.input).strip())
        encoded.summary.note(f"input(s) have no {mask}, and so nothing to predict", without_mask)
        return encoded

    def examples(self, split: str, stored: list[Stored]) -> Examples:
        """Return masked passages. Evaluation has the same masks in every run, so that its losses can be compared."""
        if split == "predict":
            return super().examples(split, stored)
        masking = Masking.of(self.tokenizer, self.mask_probability, self.whole_words)
        seed = derive_seed(self.seed if split == "train" else split)
        return MaskedPassages(stored[0], masking, seed)
