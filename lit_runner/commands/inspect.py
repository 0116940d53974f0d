"""`inspect`: show what the data module has understood, with no weights loaded."""

import json
import logging
import shlex
import sys
from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from callbacks.record_files import one_line
from datamodules import TextDataModule
from datamodules.batch import text_fields
from datamodules.labels.base import Labels
from datamodules.mixed_splits import parts_of
from datamodules.sources.remote import is_url
from datamodules.tokens.cache import hash_column
from datamodules.tokens.long_rows import teaching_flags
from datamodules.tokens.split import Split, reading_warnings, unknown_characters
from lit_runner import console, session
from lit_runner.choosing import settle
from lit_runner.cli import TextCLI
from lit_runner.runs.folder import RunFolder
from lit_runner.runs.settings import Settings

log = logging.getLogger(__name__)

_EXAMPLES_SHOWN = 3
_MAX_FILES = 20
_MAX_CHARACTERS = 400


def _group_lines(name: str, split: Split, data: TextDataModule) -> Iterator[str]:
    """Say how a split's rows are grouped, or which column might group them."""
    groups = hash_column(split.stored, "group")
    group_count = len(np.unique(groups[groups != 0]))
    is_named = data.read_settings.group_column is not None
    if group_count:
        kind = "" if is_named else ", each a passage, a document or a conversation"
        yield f"  groups: {group_count:,}{kind}"
    elif name == "train" and not is_named:
        for column in split.accounts[0].likely_groups:
            yield (
                f"  {column!r} looks like a group. To keep each on one side of the hold-out, "
                f"give --data.group_column {shlex.quote(column)}."
            )


def _split_lines(name: str, split: Split, data: TextDataModule) -> Iterator[str]:
    """Describe one split: its size, its files, its lengths, and what it shares with the training split."""
    labels = Labels() if name == "predict" else data.labels
    size, *length_lines = labels.split_lines(split, data.max_input_length, data.max_target_length)
    is_held_out = not split.accounts  # No file was read for it.
    if is_held_out:
        size += f", {data.splits.describe_hold_out()} (see --data.val_fraction)"
    yield f"{name}: {size}"
    yield from _group_lines(name, split, data)
    for description in split.files[:_MAX_FILES]:
        yield f"  {console.from_here(description)}"
    if len(split.files) > _MAX_FILES:
        yield f"  and {len(split.files) - _MAX_FILES:,} more files"
    for line in length_lines:
        yield f"  {line}"
    yield f"  characters that the tokenizer cannot spell: {unknown_characters(split.summary) or 'none'}"
    if name != "train" and data.training_inputs:
        shared_count = data.training_inputs.shared_rows(split.stored)
        if shared_count is not None:
            yield f"  rows whose input is also in train: {shared_count:,}"


def _decode(token_ids: np.ndarray, tokenizer: Any) -> str:
    """Return the text of some tokens. The middle of a long text is left out."""
    text = tokenizer.decode(token_ids.tolist(), clean_up_tokenization_spaces=False)
    if len(text) <= _MAX_CHARACTERS:
        return text
    return f"{text[: _MAX_CHARACTERS - 80]} [...] {text[-70:]}"


def _example_lines(split: Split, labels: Labels, tokenizer: Any) -> Iterator[str]:
    """Show a few examples that are spread evenly over a split."""
    yield "As the model sees them:"
    indices = np.linspace(0, len(split.examples) - 1, _EXAMPLES_SHOWN).astype(np.int64)
    for example in split.examples.take(np.unique(indices), epoch=0):
        if example.target_ids is None:
            target = labels.shown(example, tokenizer)
        else:
            target = _decode(example.target_ids, tokenizer)
        if len(target) > _MAX_CHARACTERS:
            target = f"{target[:_MAX_CHARACTERS]} [...]"
        yield f"  input:  {_decode(example.input_ids, tokenizer)}"
        yield f"  target: {target}"


def _show_summary(data: TextDataModule) -> None:
    sections = [_split_lines(name, split, data) for name, split in data.splits.items()]
    sections.append(data.labels.lines(data.splits))
    sections.append(_example_lines(data.splits["train"], data.labels, data.tokenizer))
    paragraphs = ["\n".join(lines) for lines in sections]
    console.say("\n\n".join(paragraph for paragraph in paragraphs if paragraph))


def _rows_that_teach(data: TextDataModule) -> Iterable[bool]:
    """Return for each training row whether it is trained on. A long one may have no window that its target fits."""
    kept = data.entries.filled("train")[0].kept
    return teaching_flags(kept).tolist() if kept.summary.untrained_rows else repeat(True)


def _dump_training_rows(data: TextDataModule) -> None:
    """Print the rows that a run would train on, as JSON Lines."""
    # Filling the token cache first finds every bad row before there is any output.
    for entry in data.entries.filled("train"):
        for warning in reading_warnings("train", entry.account):
            log.warning("%s", warning)
    needs_escapes = (sys.stdout.encoding or "").lower() != "utf-8"
    for record, teaches in zip(data.entries.read_training_rows(), _rows_that_teach(data), strict=False):
        if not teaches:
            continue
        has_token_ids = not isinstance(record.input, str)
        row_input = [int(token_id) for token_id in record.input] if has_token_ids else record.input
        fields = text_fields(row_input, record.pair, record.targets)
        fields.setdefault("target", None)
        print(one_line(json.dumps(fields, ensure_ascii=needs_escapes)))


def _settle(cli: TextCLI, folder: RunFolder | None) -> list[str]:
    """Give the open options the values that `fit` would use, and return the reasons for them."""
    record = None if folder is None else folder.read_record()
    if folder is not None and record is not None:
        stored = Settings(folder.read_settings()).flat
        not_given = settle.not_given(cli)
        changes = [change for change in cli.settings.changes_since(stored) if change.name not in not_given]
        if not any(change.defines_the_run or change.name == "data.train" for change in changes):
            settle.settle_as_stored(cli, stored)
            return record.reasons or []
    chosen = settle.choose_anew(cli)
    settle.settle_new_run(cli, chosen)
    return chosen.reasons


def run(command: str, args: list[str]) -> None:
    cli = TextCLI(command, args)
    folder = None if cli.run_dir is None or is_url(cli.run_dir) else RunFolder(Path(cli.run_dir))
    reasons = _settle(cli, folder)
    data = cli.datamodule
    if folder is not None:
        session.mark_later_files(cli, Settings(folder.read_settings()).flat, ["test", "predict"])
    data.connect(cli.model, "fit")
    if cli.config.dump:
        for part in parts_of(data).values():
            _dump_training_rows(part)
        return
    data.prepare(cli.model, "fit")
    if data.sources.has("predict"):
        data.load("predict")
    for name, part in parts_of(data).items():
        if name:
            console.say(f"\nPart {name}\n")
        _show_summary(part)
    if reasons:
        console.say(f"\n{settle.describe(reasons)}")
    if folder is None or folder.read_record() is None:
        log.info("\nNext, if all this is right, run the same command with fit in place of inspect.")
