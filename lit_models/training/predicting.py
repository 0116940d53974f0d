"""Makes batches of bare texts, and whole records of a module's predictions."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import cast

import numpy as np
import torch

from datamodules.batch import Batch, Example
from datamodules.encoding.inputs import EncodedInput, TextAndPair
from datamodules.encoding.windows import length_fault
from lit_models.errors import ModelError
from lit_models.handlers import Handler
from lit_models.handlers.batching import BatchLimits, parts_by_length
from lit_models.handlers.records import Record
from lit_models.loading.backbone import Backbone
from lit_models.training.padded_batches import pack_unplanned

log = logging.getLogger(__name__)


def full_records(batch: Batch, predictions: Sequence[Record], blank_from: type[Handler] | None = None) -> list[Record]:
    """Put each prediction beside its example's index, input and target. Any for filler fall away.

    Args:
        batch: The examples.
        predictions: What the module's `predict` has returned for them.
        blank_from: The handler whose blank record an empty input gets, in place of its prediction.
    """
    records = []
    for index, example, prediction in zip(batch.indices, batch.examples, predictions, strict=False):
        text = prediction.get("input", example.text)
        answer = blank_from.blank_record() if blank_from and not text.strip() else prediction
        record = cast(Record, {"index": index, **example.as_text(), **answer})
        if example.truncated:
            record["truncated"] = True
        records.append(record)
    return records


def as_example(encoded: EncodedInput) -> Example:
    """Return an input as an example, with its further windows as the `overflow`."""
    windows = []
    for window in encoded.windows:
        example = Example(np.array(window.ids), token_spans=window.token_spans, gap=window.gap)
        if window.types is not None:
            example.token_types = np.array(window.types)
        if encoded.word_spans is not None:
            example.first_tokens = np.array(window.first_tokens, dtype=int)
        windows.append(example)
    first = windows[0]
    first.overflow = windows[1:]
    first.text = encoded.text
    first.pair = encoded.pair
    first.truncated = encoded.truncated
    if encoded.word_spans is not None:
        first.word_spans = np.array(encoded.word_spans, dtype=int).reshape(-1, 2)
    return first


def _require_readable(texts: Sequence[TextAndPair]) -> None:
    for index, (text, pair) in enumerate(texts):
        fault = length_fault(text, pair)
        if fault:
            raise ModelError(f"Input {index} {fault}.")


def batches_of(
    texts: Sequence[TextAndPair],
    handler: Handler,
    batch_size: int | None,
    generated_rows: Callable[[int], int] | None,
    backbone: Backbone,
) -> Iterator[Batch]:
    """Pack a script's texts into batches of similar length, which suits generation. Each has its examples' `indices`.

    It says how many texts were cut, and raises for one that is too long to read in windows.
    """
    if handler.reads_whole_texts:
        _require_readable(texts)
    limits = BatchLimits(rows=batch_size) if batch_size else BatchLimits(room=generated_rows)
    truncated = 0
    for part in parts_by_length(texts):
        inputs = handler.encode([texts[index] for index in part])
        truncated += sum(encoded.truncated for encoded in inputs)
        examples = dict(zip(part, map(as_example, inputs), strict=True))
        longest_first = sorted(part, key=lambda index: (-len(examples[index].input_ids), index))
        start = 0
        while start < len(part):
            longest = len(examples[longest_first[start]].input_ids)
            indices = longest_first[start : start + limits.most_rows(longest)]
            start += len(indices)
            yield pack_unplanned([examples[index] for index in indices], indices, backbone)
    if truncated:
        limit = handler.settings["max_input_length"]
        log.warning("%d of %d inputs are truncated to %d tokens.", truncated, len(texts), limit)


def records_in_order(
    batches: Iterable[Batch], predict: Callable[[Batch], list[Record]], device: torch.device, blank_from: type[Handler]
) -> list[Record]:
    """Predict for the batches from `batches_of`, and return the records in the order of the texts, without an index."""
    by_index = {}
    text_count = 0
    for batch in batches:
        text_count += len(batch.examples)
        for record in full_records(batch, predict(batch.to(device)), blank_from):
            by_index[record.pop("index")] = record
    return [by_index[index] for index in range(text_count)]
