"""Makes batches of bare texts, and whole records of a module's predictions."""

import logging
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from datamodules.batch import Batch, Example
from datamodules.encoding.inputs import EncodedInput, TextAndPair
from datamodules.encoding.windows import length_fault
from lit_models.errors import ModelError
from lit_models.handlers import Handler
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


def _as_example(encoded: EncodedInput) -> Example:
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


def encode_inputs(texts: Sequence[TextAndPair], handler: Handler) -> list[EncodedInput]:
    """Encode a script's texts, and say how many were cut. Raise for one that is too long to read in windows."""
    for index, (text, pair) in enumerate(texts):
        fault = length_fault(text, pair)
        if fault and handler.reads_whole_texts:
            raise ModelError(f"Input {index} {fault}.")
    inputs = handler.encode(texts)
    truncated = sum(encoded.truncated for encoded in inputs)
    if truncated:
        limit = handler.settings["max_input_length"]
        log.warning("%d of %d inputs are truncated to %d tokens.", truncated, len(inputs), limit)
    return inputs


def batches_of(inputs: Sequence[EncodedInput], batch_size: int, backbone: Backbone) -> Iterator[Batch]:
    """Pack inputs into batches of similar length, which suits generation. Each has its examples' `indices`."""
    examples = [_as_example(encoded) for encoded in inputs]
    longest_first = sorted(range(len(examples)), key=lambda index: -len(examples[index].input_ids))
    for start in range(0, len(examples), batch_size):
        indices = longest_first[start : start + batch_size]
        yield pack_unplanned([examples[index] for index in indices], indices, backbone)
