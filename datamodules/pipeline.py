"""Bundles a task's hooks and settings for the data module's helper objects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from datamodules.batching.examples import Examples
from datamodules.encoding.windows import Windowing
from datamodules.labels.base import Labels
from datamodules.sources.reader import Reader
from datamodules.sources.record import Record
from datamodules.sources.table import Shard
from datamodules.tokens.building import RecordEncoder
from datamodules.tokens.cache import Stored


@dataclass(frozen=True)
class Pipeline:
    """The steps by which a task turns files into examples. The first five fields are hooks of `TextDataModule`.

    A task sets its labels, and a model brings its tokenizer and its limits, after the base class has made the objects
    that it holds. Those are therefore given a function that returns the pipeline as it is now.

    Attributes:
        labels: The task's kind of label.
        tokenizer: The tokenizer that `encoder` uses.
        max_input_length: The limit at which `encoder` truncates.
        windowing: How it cuts a longer input into windows instead, if it does.
        reads_whole_texts: Whether no input is truncated, by those windows or by the task's own.
        seed: Decides which windows of a very long text are trained on.
        task_class: The class that defines the hooks. Its name, and a user's code, are part of the cache's key.
    """

    shard_groups: Callable[[str], list[list[Shard]]]
    reader: Callable[[str], Reader]
    records: Callable[[str, list[Shard], Reader], Iterator[Record]]
    encoder: Callable[[str], RecordEncoder]
    examples: Callable[[str, list[Stored]], Examples]
    labels: Labels
    tokenizer: Any
    max_input_length: int
    windowing: Windowing | None
    reads_whole_texts: bool
    seed: int
    task_class: type
