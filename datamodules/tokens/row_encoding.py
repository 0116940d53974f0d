"""Tokenises rows of an input and its targets into the columns of the cache."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, cast

import pyarrow as pa

from datamodules.encoding.answers import PassageWindows
from datamodules.encoding.inputs import EncodedInput, encode_texts
from datamodules.encoding.sentences import sentence_spans
from datamodules.encoding.sliding import parts_of
from datamodules.encoding.text import Encoding, TextEncoder
from datamodules.encoding.window_kinds import WINDOW_KINDS
from datamodules.sources.record import Record
from datamodules.tokens.cache import Encoded, Summary
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer, content_of, count_lengths, row_hash

_SPELLED_OUT = (
    "row(s) spell a special token, which is read as ordinary text (one that is in --model.extra_tokens stays a token)"
)
_SCHEMA = pa.schema(
    {
        "input": pa.string(),
        "pair": pa.string(),
        "targets": pa.list_(pa.string()),
        "input_hash": pa.uint64(),
        "input_ids": pa.list_(pa.int32()),
        "token_types": pa.list_(pa.int8()),
        "target_ids": pa.list_(pa.int32()),
        "overflow_ids": pa.list_(pa.list_(pa.int32())),  # The further windows. `input_ids` is the first.
        "overflow_types": pa.list_(pa.list_(pa.int8())),
        "gaps": pa.list_(pa.string()),  # For a long row, the `gap` of each window.
        "truncated": pa.bool_(),
        "teaches": pa.bool_(),  # Whether `target_ids` is the right output for `input_ids`.
    }
)


def encode_rows(records: Sequence[Record], tokenizers: ThreadLocalTokenizer, row_format: RowFormat) -> Encoded:
    """Tokenise the input of each record, and its first target if targets have a limit."""
    texts = [cast(str, record.input) for record in records]
    has_pairs = any(record.pair is not None for record in records)
    pairs = [(record.pair or "") if has_pairs else None for record in records]
    inputs = encode_texts(
        tokenizers.get(),
        list(zip(texts, pairs, strict=True)),
        limit=row_format.input_limit,
        prefix=row_format.prefix,
        as_text=row_format.as_text,
        windowing=row_format.windowing,
        count_all=True,
    )
    summary = _summary_of(inputs, tokenizers, row_format)

    target_ids: Sequence[list[int] | None] = [None] * len(records)
    teaches = [True] * len(records)
    if row_format.target_limit is None:
        spelled_rows = sum(encoded.spelled for encoded in inputs)
    else:
        encoder = TextEncoder(tokenizers.get(), row_format.target_limit, row_format.as_text, targets=True)
        targets = _encode_targets(records, encoder, tokenizers, summary)
        spelled_rows = sum(source.spelled or target.spelled for source, target in zip(inputs, targets, strict=True))
        kind = WINDOW_KINDS[row_format.windowing]
        if kind.puts_answer_first:
            teaches = _put_answers_first(inputs, targets, tokenizers.get(), row_format.prefix)
        elif kind.needs_whole_pairs:
            teaches = [not (source.is_long or target.truncated) for source, target in zip(inputs, targets, strict=True)]
            targets = _with_first_sentences(records, inputs, targets, encoder)
        target_ids = [target.ids for target in targets]
    summary.note(_SPELLED_OUT, spelled_rows)
    summary.untrained_rows = teaches.count(False)

    columns = {
        "input": texts,
        "pair": pairs,
        "targets": [record.targets for record in records],
        "input_hash": [row_hash(text, pair) for text, pair in zip(texts, pairs, strict=True)],
        "target_ids": target_ids,
        "truncated": [encoded.truncated for encoded in inputs],
        "teaches": teaches,
        **_window_columns(inputs),
    }
    return Encoded(pa.RecordBatch.from_pydict(columns, _SCHEMA), summary, content_of(records))


def _summary_of(inputs: list[EncodedInput], tokenizers: ThreadLocalTokenizer, row_format: RowFormat) -> Summary:
    long_inputs = [encoded for encoded in inputs if encoded.is_long]
    whole_texts = (row_format.prefix + encoded.text + (encoded.pair or "") for encoded in inputs)
    return Summary(
        rows=len(inputs),
        input_lengths=count_lengths(encoded.length for encoded in inputs),
        cut_inputs=sum(encoded.truncated for encoded in inputs),
        long_inputs=len(long_inputs),
        windows=sum(len(encoded.windows) for encoded in long_inputs),
        tokens_past_limit=sum(max(0, encoded.length - row_format.input_limit) for encoded in long_inputs),
        unknown_chars=tokenizers.unknown_chars(whole_texts, map(_all_ids, inputs)),
    )


def _all_ids(encoded: EncodedInput) -> list[int]:
    if not encoded.is_long:
        return encoded.windows[0].ids
    return list(chain.from_iterable(window.ids for window in encoded.windows))


def _window_columns(inputs: list[EncodedInput]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {
        "input_ids": [encoded.windows[0].ids for encoded in inputs],
        "token_types": [encoded.windows[0].types for encoded in inputs],
        "overflow_ids": [()] * len(inputs),
        "overflow_types": [()] * len(inputs),
        "gaps": [()] * len(inputs),
    }
    for row, encoded in enumerate(inputs):
        if encoded.is_long:
            columns["overflow_ids"][row] = [window.ids for window in encoded.windows[1:]]
            columns["overflow_types"][row] = [window.types for window in encoded.windows[1:]]
            columns["gaps"][row] = [window.gap for window in encoded.windows]
    return columns


def _put_answers_first(inputs: list[EncodedInput], answers: list[Encoding], tokenizer: Any, prefix: str) -> list[bool]:
    """Make the window that holds its answer the first of each long passage. Return whether each row has one."""
    added_ids = _added_target_ids(tokenizer)

    def decode(ids: list[int]) -> str:
        return _decoded([[token_id for token_id in ids if token_id not in added_ids]], tokenizer)[0]

    teaches = []
    for encoded, answer in zip(inputs, answers, strict=True):
        number: int | None = 0
        if encoded.is_long:
            fixed_words = [part.text for part in parts_of(encoded.text, prefix) if part.kind == "words"]
            windows = PassageWindows([window.ids for window in encoded.windows], decode, " ".join(fixed_words))
            number = windows.best_that_holds(decode(answer.ids))
        if number is not None:
            encoded.windows.insert(0, encoded.windows.pop(number))
        teaches.append(number is not None)
    return teaches


def _with_first_sentences(
    records: Sequence[Record], inputs: list[EncodedInput], targets: list[Encoding], encoder: TextEncoder
) -> list[Encoding]:
    """Give a long pair the first sentence of its target. An evaluation's loss is of the first window alone."""
    shortened = list(targets)
    for row, (record, encoded) in enumerate(zip(records, inputs, strict=True)):
        if len(encoded.windows) > 1:
            _, end = sentence_spans(record.targets[0])[0]
            (shortened[row],) = encoder([record.targets[0][:end]], count_all=False)
    return shortened


def _encode_targets(
    records: Sequence[Record], encoder: TextEncoder, tokenizers: ThreadLocalTokenizer, summary: Summary
) -> list[Encoding]:
    """Tokenise the first target of each record, and add its counts to `summary`."""
    texts = [record.targets[0] for record in records]
    targets = encoder(texts)
    summary.target_lengths = count_lengths(target.length for target in targets)
    summary.cut_targets = sum(target.truncated for target in targets)
    summary.unknown_chars += tokenizers.unknown_chars(texts, (target.ids for target in targets))
    _count_altered_targets(records, targets, tokenizers.get(), summary)
    return targets


def _added_target_ids(tokenizer: Any) -> set[int]:
    return {*tokenizer(text_target="")["input_ids"], tokenizer.eos_token_id}


def _count_altered_targets(
    records: Sequence[Record], targets: list[Encoding], tokenizer: Any, summary: Summary
) -> None:
    """Count the targets that no model could write, because their own tokens decode to another text."""
    added_ids = _added_target_ids(tokenizer)
    unknown_id = tokenizer.unk_token_id
    checked_records = []
    checked_ids = []
    for record, target in zip(records, targets, strict=True):
        if target.truncated:  # These have a warning of their own.
            continue
        checked_records.append(record)
        checked_ids.append([token_id for token_id in target.ids if token_id not in added_ids])
    if not checked_records:
        return
    for record, ids, decoded in zip(checked_records, checked_ids, _decoded(checked_ids, tokenizer), strict=True):
        original = record.targets[0]
        if unknown_id in ids or decoded.strip(" ") != original.strip(" "):
            summary.altered_targets += 1
            if not summary.first_altered:
                summary.first_altered = f"{record.place}: {original[:80]!r} comes back as {decoded[:80]!r}"


def _decoded(rows: list[list[int]], tokenizer: Any) -> list[str]:
    """Decode rows of ids. transformers would check each id in Python, which takes longer than the decoding."""
    if tokenizer.is_fast:
        return tokenizer.backend_tokenizer.decode_batch(rows, skip_special_tokens=False)
    return tokenizer.batch_decode(rows, clean_up_tokenization_spaces=False)
