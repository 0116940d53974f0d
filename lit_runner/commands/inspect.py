"""`inspect`: what the data module has understood, with no weights loaded."""

import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from callbacks.predictions import one_line
from datamodules import SpanCorruptionDataModule, TextDataModule
from datamodules.batch import text_fields
from datamodules.findings import Split, reading_warnings, shared_rows, unknown_characters
from lit_runner import console
from lit_runner.cli import TextCLI

_PERCENTILES = (50, 90, 99)
_EXAMPLES = 3
_MOST_FILES = 20
_MOST_CLASSES = 100
_MOST_CHARACTERS = 400


def _lengths(counts: Counter[str]) -> str:
    lengths, frequencies = np.array(sorted((int(length), count) for length, count in counts.items())).T
    at = frequencies.cumsum().searchsorted(np.array(_PERCENTILES) / 100 * frequencies.sum())
    return (
        ", ".join(f"{percent}% up to {lengths[index]:,}" for percent, index in zip(_PERCENTILES, at, strict=True))
        + f", longest {lengths[-1]:,}"
    )


def _split_lines(name: str, split: Split, data: TextDataModule) -> Iterator[str]:
    summary = split.summary
    chunked = isinstance(data, SpanCorruptionDataModule) and name != "predict"
    size = (
        f"{summary.rows:,} documents, {sum(map(len, split.stored)):,} tokens, {len(split.examples):,} chunks"
        if chunked
        else f"{summary.rows:,} rows"
    )
    thinned = (
        f", of which {len(split.examples):,} are used" if not chunked and len(split.examples) != summary.rows else ""
    )
    yield f"{name}: {size}{thinned}" + (
        "" if split.accounts else f", held out of train (--data.val_fraction {data.val_fraction})"
    )
    files = split.files
    yield from (f"  {line}" for line in files[:_MOST_FILES])
    if len(files) > _MOST_FILES:
        yield f"  and {len(files) - _MOST_FILES:,} more files"
    if chunked:
        yield f"  document tokens: {_lengths(summary.input_lengths)}; none is truncated"
        yield "  each chunk: {:,} input and {:,} target tokens".format(*split.examples.lengths(np.array([0]))[0])
        if blank := sum(account.blank for account in split.accounts):
            yield f"  blank documents skipped: {blank:,}"
    else:
        yield (
            f"  input tokens: {_lengths(summary.input_lengths)}; "
            f"{summary.cut_inputs:,} truncated at {data.max_input_length:,}"
        )
    if summary.target_lengths:
        yield (
            f"  target tokens: {_lengths(summary.target_lengths)}; "
            f"{summary.cut_targets:,} truncated at {data.max_target_length:,}"
        )
    yield f"  characters that the tokenizer cannot spell: {unknown_characters(summary) or 'none'}"
    if name != "train" and not chunked:
        yield f"  rows whose input is also in train: {shared_rows(data.splits['train'], split):,}"


def _class_lines(names: list[str], splits: dict[str, Split]) -> Iterator[str]:
    counts = {name: labels for name, split in splits.items() if (labels := split.summary.labels)}
    yield f"{len(names):,} classes:"
    yield f"  {'id':>5}" + "".join(f"{name:>9}" for name in counts) + "  name"
    for index, label in enumerate(names[:_MOST_CLASSES]):
        yield f"  {index:>5}" + "".join(f"{labels[label]:>9,}" for labels in counts.values()) + f"  {label}"
    if len(names) > _MOST_CLASSES:
        yield f"  and {len(names) - _MOST_CLASSES:,} more"


def _example_lines(split: Split, tokenizer: Any) -> Iterator[str]:
    def shown(ids: np.ndarray) -> str:
        text = tokenizer.decode(ids.tolist(), clean_up_tokenization_spaces=False)
        return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 80]} [...] {text[-70:]}"

    yield "As the model sees them:"
    indices = np.unique(np.linspace(0, len(split.examples) - 1, _EXAMPLES).astype(np.int64))
    for example in split.examples.take(indices, epoch=0):
        yield f"  input:  {shown(example.input_ids)}"
        yield f"  target: {example.references[0] if example.target_ids is None else shown(example.target_ids)}"


def _dump(data: TextDataModule) -> None:
    escapes = (sys.stdout.encoding or "").lower() != "utf-8"
    for shards in data.shard_groups("train"):
        for record in data.records("train", shards, data.reader("train")):
            if not (data.holds_out and data.is_held_out(record)):
                text = record.input if isinstance(record.input, str) else list(map(int, record.input))
                fields = text_fields(text, record.pair, record.targets)
                print(one_line(json.dumps(fields | {"target": fields.get("target")}, ensure_ascii=escapes)))


def run(command: str, args: list[str]) -> None:
    """Run `inspect`."""
    cli = TextCLI(command, args)
    data = cli.datamodule
    data.connect(cli.model, "fit")
    if cli.config.dump:
        # Reading through the cache first finds every bad row before any output.
        for warning in (
            warning for entry in data.filled_entries("train") for warning in reading_warnings("train", entry.account)
        ):
            logging.getLogger(__name__).warning("%s", warning)
        _dump(data)
        return
    data.prepare(cli.model, "fit")
    if data.sources.has("predict"):
        data.load("predict")
    sections = [_split_lines(name, split, data) for name, split in data.splits.items()]
    if names := getattr(data, "label_names", None):
        sections.append(_class_lines(names, data.splits))
    sections.append(_example_lines(data.splits["train"], data.tokenizer))
    console.say("\n\n".join("\n".join(lines) for lines in sections))
