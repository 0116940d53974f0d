"""Reads a run's data, and applies its task's rules to what it finds."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from datamodules import DataError, TextDataModule
from datamodules.tokens.split import length_at
from datamodules.tokens.views import StridedSubset
from lit_models import EncoderModule, TextModule
from lit_models.defaults import evidence
from lit_models.defaults.base import Choices, Chosen, Defaults, Facts, TextSample

_SCANNED_ROWS = 50_000
_SAMPLED_TEXTS = 400
_SAMPLED_SIZES = 4096
_SAMPLED_DOCUMENTS = 1000
_SAMPLED_CHARACTERS = 30_000_000

Build = Callable[[Mapping[str, Any]], tuple[TextModule, TextDataModule]]
"""Builds a new module and a new data module, with these values for the open options."""


def _text_sample(data: TextDataModule) -> TextSample:
    """Read the first rows as text. A mistake in them is left for the real reading, which explains it."""
    texts = []
    classes: set[str] = set()
    has_pairs = False
    with suppress(DataError):
        for row in islice(data.entries.read_rows("train"), _SCANNED_ROWS):
            text = row.input if isinstance(row.input, str) else " ".join(map(str, row.input))
            texts.append(text[:1000])
            classes.update(data.labels.classes(row))
            has_pairs = has_pairs or row.pair is not None
    stride = max(1, len(texts) // _SAMPLED_TEXTS)
    return TextSample(texts[::stride], class_count=len(classes), has_pairs=has_pairs, rows=len(texts))


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Hold back the data module's warnings. The run's own data module gives those that still apply."""
    logger = logging.getLogger(TextDataModule.__module__)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _mean_length(length_counts: Counter[str]) -> float:
    return sum(int(length) * count for length, count in length_counts.items()) / max(1, length_counts.total())


def _epoch_tokens(data: TextDataModule) -> float:
    """Estimate the tokens of an epoch from evenly spaced examples."""
    examples = data.splits["train"].examples
    sample = StridedSubset(examples, _SAMPLED_SIZES)
    lengths = sample.sizes(np.arange(len(sample)), epoch=0)[:, :2]
    return float(lengths.sum()) * len(examples) / len(sample)


def _has_local_evidence(data: TextDataModule) -> bool:
    """Look at evenly spaced documents, if most inputs are long. Each window of a pair or a template repeats some."""
    train = data.splits["train"]
    is_mostly_long = 2 * train.summary.long_inputs > train.summary.rows
    if not is_mostly_long or not train.summary.labels or data.read_settings.options.template:
        return False
    documents = []
    characters = 0
    for row in islice(data.entries.read_training_rows(), 0, None, 1 + train.summary.rows // _SAMPLED_DOCUMENTS):
        if row.pair is not None:
            return False
        documents.append(evidence.LabelledText(str(row.input), data.labels.classes(row)))
        characters += len(row.input)
        if characters > _SAMPLED_CHARACTERS:
            break
    return evidence.is_local(documents)


def _facts(model: TextModule, data: TextDataModule, has_max_tokens: bool) -> Facts:
    """Tokenise the data, and count. The run then finds the tokens in the cache."""
    with _without_warnings():
        data.connect(model, "fit")
        data.splits.load_only(("train", "val"))
    summary = data.splits["train"].summary
    return Facts(
        examples=len(data.splits["train"].examples),
        val_examples=len(data.splits["val"].examples) if "val" in data.splits else 0,
        mean_input=_mean_length(summary.input_lengths),
        long_input=length_at(0.99, summary.input_lengths),
        long_target=length_at(0.99, summary.target_lengths),
        label_counts=list(summary.labels.values()),
        keeps_head=isinstance(model, EncoderModule) and model.head.is_kept,
        epoch_tokens=_epoch_tokens(data) if has_max_tokens else 0.0,
    )


def apply_rules(
    defaults: Defaults, build: Build, settings: Mapping[str, Any], open_options: Collection[str], is_plain: bool
) -> Chosen:
    """Choose the open options of a new run. It loads no weights.

    Args:
        defaults: The task's rules.
        build: Builds the run's module and data module.
        settings: All settings, by the names of their flags.
        open_options: The names of the options to choose.
        is_plain: Whether the user has given the model, the rate and the length.
    """
    model, data = build({})
    # A user's own data module may have fixed these, and so have no such options.
    fixed = {"data.global_batch_size": data.global_batch_size, "data.max_target_length": data.max_target_length}
    choices = Choices(fixed | dict(settings), open_options)
    if is_plain:
        defaults.choose_for_model(choices, model.backbone)
        return choices.chosen

    if choices.is_open("model.pretrained"):
        defaults.choose_base_model(choices, _text_sample(data))
        model, data = build(choices.chosen.values)
    defaults.choose_for_model(choices, model.backbone)
    has_max_tokens = choices["max_tokens"] is not None
    facts = _facts(model, data, has_max_tokens)
    values_before = dict(choices.chosen.values)
    has_local_evidence = choices.is_open("data.max_input_length") and _has_local_evidence(data)
    defaults.choose_lengths(choices, model.backbone, replace(facts, has_local_evidence=has_local_evidence))
    if choices.chosen.values != values_before:
        model, data = build(choices.chosen.values)
        facts = _facts(model, data, has_max_tokens)
    defaults.choose_for_data(choices, model.backbone, facts)
    return choices.chosen
