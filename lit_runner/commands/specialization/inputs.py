"""The examples that all models are measured on: a run's validation examples, or a text's chunks or lines."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from jsonargparse import Namespace

from datamodules import TextDataModule
from datamodules.batch import Example
from datamodules.labels.text import SpanLabels
from datamodules.span_corruption import spaced_chunks
from lit_models import Seq2SeqModule
from lit_models.loading.checkpoint_content import Checkpoint
from lit_runner.commands.specialization.subjects import Subject
from lit_runner.commands.text_sources import read_texts
from lit_runner.errors import UsageError
from lit_runner.reservoir import reservoir
from lit_runner.runs.departures import warn_of_another_hold_out
from lit_runner.runs.stored_data import stored_data, stored_data_class

log = logging.getLogger(__name__)

_DEFAULT_LENGTH = 512


@dataclass(frozen=True)
class Inputs:
    """The examples to measure on.

    Attributes:
        examples: They have targets, unless they are lines.
        description: Says how many they are, and of what.
    """

    examples: list[Example]
    description: str


def _truncated(token_ids: list[int], max_length: int) -> np.ndarray:
    """Cut a line's tokens down to `max_length`. The last one stays, since it is T5's end token."""
    *text_ids, end_id = token_ids
    return np.array([*text_ids[: max_length - 1], end_id])


def _lines(tokenizer: Any, options: Namespace) -> Inputs:
    """Sample the lines of the text, and warn of those that are truncated."""
    texts, text_count = reservoir(read_texts([options.text], options.data), options.examples)
    if not texts:
        raise UsageError(f"{options.text} is empty: it holds no text.")
    max_length = options.max_input_length or _DEFAULT_LENGTH
    lines = tokenizer(texts, verbose=False)["input_ids"]
    truncated_count = sum(len(token_ids) > max_length for token_ids in lines)
    if truncated_count:
        log.warning(
            "%d of %d examples are truncated to %d tokens (--max_input_length).",
            truncated_count,
            len(texts),
            max_length,
        )
    examples = [Example(_truncated(token_ids, max_length)) for token_ids in lines]
    return Inputs(examples, f"{len(texts):,} of {text_count:,} examples")


def _data_options(options: Namespace) -> dict[str, Any]:
    """Return the arguments of a data module that the command has been given."""
    given = {name: value for name, value in options.data.items() if value is not None}
    for switch in ("skip_bad_rows", "trust_pickle"):
        if not given[switch]:  # That is the default, which must not undo a run's own setting.
            del given[switch]
    if "target_column" in given:
        raise UsageError("--data.target_column goes only with --inputs lines.")
    if options.text is not None:
        given["val"] = options.text
    if options.max_input_length is not None:
        given["max_input_length"] = options.max_input_length
    return given


def _first_validation_examples(data: TextDataModule, module: Seq2SeqModule, count: int) -> list[Example]:
    """Return the examples that a validation measures the heads on."""
    data.prepare(module, "validate")
    examples = data.splits["val"].examples
    return list(examples.take(np.arange(min(count, len(examples))), epoch=0))


def _run_examples(checkpoint: Checkpoint, module: Seq2SeqModule, options: Namespace) -> Inputs:
    """Return the examples of a run's data module, from its own validation data or from the text."""
    data_class = stored_data_class(checkpoint)
    if data_class is None:
        raise UsageError(
            "The run's data is not known: no fit command wrote this checkpoint, or --module lacks its data module. "
            "Give a text as --text."
        )
    data = stored_data(data_class, checkpoint, _data_options(options))
    examples = _first_validation_examples(data, module, options.examples)
    if options.text is not None:
        return Inputs(examples, f"{len(examples):,} examples, corrupted as in the run")
    warn_of_another_hold_out(checkpoint, data)
    description = f"{len(examples):,} validation examples of the run"
    parts = dict.fromkeys(example.part for example in examples if example.part)
    if parts:
        description += f", from {' and '.join(f'its part {part}' for part in parts)}"
    return Inputs(examples, description)


def _chunks(module: Seq2SeqModule, options: Namespace) -> Inputs:
    """Return evenly spaced chunks of the text, with the default noise."""
    data = spaced_chunks(options.examples, **_data_options(options))
    examples = _first_validation_examples(data, module, options.examples)
    return Inputs(examples, f"{len(examples):,} corrupted chunks")


def _is_of_pretraining(checkpoint: Checkpoint) -> bool:
    data_class = stored_data_class(checkpoint)
    return data_class is not None and isinstance(data_class.labels, SpanLabels)


def require_source(subject: Subject, options: Namespace) -> None:
    """Refuse a command that has neither a text nor a run to take its inputs from."""
    if options.text is None and subject.checkpoint is None:
        raise UsageError(f"{subject.name} has no data of its own. Give a text as --text, or name a run first.")


def read_inputs(subject: Subject, module: Seq2SeqModule, options: Namespace) -> Inputs:
    """Return the inputs that the command's options ask for. `module` is the loaded `subject`."""
    checkpoint = subject.checkpoint
    if options.inputs == "lines":
        return _lines(module.tokenizer, options)
    if checkpoint is not None and (options.text is None or _is_of_pretraining(checkpoint)):
        return _run_examples(checkpoint, module, options)
    if options.inputs == "chunks" or options.importance:
        # The subject's own task may take no corrupted chunks.
        return _chunks(subject.describe(), options)
    return _lines(module.tokenizer, options)
