"""Reads the inputs in a data frame for a saved model, which has no data module. It needs no torch."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from datamodules.encoding.inputs import TextAndPair
from datamodules.errors import DataError
from datamodules.sources.memory import is_dataset, plain_rows
from datamodules.sources.reader import Reader
from datamodules.sources.roles import Role
from datamodules.sources.table import ReadOptions, Shard

log = logging.getLogger(__name__)

_NAME = "The frame"


@dataclass(frozen=True)
class TrainedReading:
    """How a model's training data was read.

    Attributes:
        columns: The name that each role's column had, as far as that is known.
        template: The template that builds an input from columns.
        has_pairs: Whether a row has two texts.
        takes_words: Whether an input may be a list of words, each of which gets a tag.
        writes_text: Whether the model generates, so that a row may be a conversation.
    """

    columns: Mapping[str, str]
    template: str | None
    has_pairs: bool
    takes_words: bool
    writes_text: bool


def _roles(trained: TrainedReading, input_column: str | int | None, pair_column: str | int | None) -> list[Role]:
    learned = trained.columns
    usual = (("tokens", "words"),) if trained.takes_words else ()
    roles = [Role("input", usual, given=input_column, learned=learned.get("input"), flag="input_column=")]
    if trained.has_pairs:
        roles.append(Role("pair", (("text_pair",),), pair_column, learned.get("pair"), flag="pair_column="))
    holds: Literal["text", "set", "tags"] = "text" if trained.writes_text else "set"
    if trained.takes_words:
        holds = "tags"
    # The target is not used. It is named so that its column is no candidate for the input.
    target = Role(
        "target",
        given=learned.get("target", "target"),
        optional=True,
        classes=not trained.writes_text,
        holds=holds,
    )
    return [*roles, target]


def _shard(frame: Any) -> Shard:
    if is_dataset(frame):
        return Shard(_NAME, dataset=frame)
    # Rows by position could be taken for a header, or for an empty line.
    rows = [
        {str(position): cell for position, cell in enumerate(row)} if isinstance(row, list) else row
        for row in plain_rows(frame, _NAME)
    ]
    return Shard(_NAME, rows=rows)


def frame_inputs(
    frame: Any, trained: TrainedReading, input_column: str | int | None, pair_column: str | int | None
) -> list[TextAndPair]:
    """Return an input for each row. A missing cell is an empty text."""
    if trained.template and input_column is not None:
        raise DataError(f"This model builds its input as {trained.template!r}. Leave out input_column.")
    if pair_column is not None and not trained.has_pairs:
        raise DataError("This model was trained on single texts. Leave out pair_column.")
    options = ReadOptions(template=trained.template, has_pairs=trained.has_pairs)
    reader = Reader(_roles(trained, input_column, pair_column), options, blank_inputs="keep")
    inputs = [(record.text, record.pair) for record in reader.records([_shard(frame)])]
    if len(inputs) != len(frame):
        raise DataError(f"The frame's {len(frame):,} rows make {len(inputs):,} inputs. Give one row for each input.")
    if inputs:
        for warning in reader.account.warnings:
            log.warning("%s", warning)
    return inputs
