"""`inspect`: what the data module has understood, with no weights loaded."""

import json
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from callbacks.record_files import one_line
from datamodules import TextDataModule
from datamodules.batch import text_fields
from datamodules.labels.base import Labels
from datamodules.sources.remote import is_url
from datamodules.tokens.split import Split, reading_warnings, unknown_characters
from lit_runner import console, session
from lit_runner.cli import TextCLI
from lit_runner.runs.folder import RunFolder
from lit_runner.runs.settings import Settings

_EXAMPLES = 3
_MOST_FILES = 20
_MOST_CHARACTERS = 400


def _split_lines(name: str, split: Split, data: TextDataModule) -> Iterator[str]:
    labels = Labels() if name == "predict" else data.labels
    size, *lengths = labels.split_lines(split, data.max_input_length, data.max_target_length)
    yield f"{name}: {size}" + ", held out of train (see --data.val_fraction)" * (not split.accounts)
    more = [f"and {len(split.files) - _MOST_FILES:,} more files"] * (len(split.files) > _MOST_FILES)
    yield from (f"  {line}" for line in [*split.files[:_MOST_FILES], *more, *lengths])
    yield f"  characters that the tokenizer cannot spell: {unknown_characters(split.summary) or 'none'}"
    trained = data.training_inputs
    if name != "train" and trained and (shared := trained.shared_rows(split.stored)) is not None:
        yield f"  rows whose input is also in train: {shared:,}"


def _example_lines(split: Split, labels: Labels, tokenizer: Any) -> Iterator[str]:
    def shown(ids: np.ndarray) -> str:
        text = tokenizer.decode(ids.tolist(), clean_up_tokenization_spaces=False)
        return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 80]} [...] {text[-70:]}"

    yield "As the model sees them:"
    indices = np.unique(np.linspace(0, len(split.examples) - 1, _EXAMPLES).astype(np.int64))
    for example in split.examples.take(indices, epoch=0):
        yield f"  input:  {shown(example.input_ids)}"
        target = labels.shown(example, tokenizer) if example.target_ids is None else shown(example.target_ids)
        yield f"  target: {target[:_MOST_CHARACTERS]}" + " [...]" * (len(target) > _MOST_CHARACTERS)


def _dump(data: TextDataModule) -> None:
    escapes = (sys.stdout.encoding or "").lower() != "utf-8"
    for record in data.entries.read_training_rows():
        text = record.input if isinstance(record.input, str) else list(map(int, record.input))
        fields = text_fields(text, record.pair, record.targets)
        print(one_line(json.dumps(fields | {"target": fields.get("target")}, ensure_ascii=escapes)))


def run(command: str, args: list[str]) -> None:
    cli = TextCLI(command, args)
    data = cli.datamodule
    if cli.run_dir is not None and not is_url(cli.run_dir):
        run_settings = Settings(RunFolder(Path(cli.run_dir)).read_settings()).flat
        session.mark_later_files(cli, run_settings, ["test", "predict"])
    data.connect(cli.model, "fit")
    if cli.config.dump:
        # Reading through the cache first finds every bad row before any output.
        for warning in (
            warning for entry in data.entries.filled("train") for warning in reading_warnings("train", entry.account)
        ):
            logging.getLogger(__name__).warning("%s", warning)
        _dump(data)
        return
    data.prepare(cli.model, "fit")
    if data.sources.has("predict"):
        data.load("predict")
    sections = [_split_lines(name, split, data) for name, split in data.splits.items()]
    sections.append(data.labels.lines(data.splits))
    sections.append(_example_lines(data.splits["train"], data.labels, data.tokenizer))
    console.say("\n\n".join(filter(None, map("\n".join, sections))))
