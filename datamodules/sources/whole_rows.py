"""Gives labelled data back as its rows were, for a person to correct and to train on again."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from datamodules.kept_cells import KeptName, SourceRow
from datamodules.sources.record import Record


def _as_read(example: Record) -> dict[str, Any]:
    """Return the cells of an example that is no row of a plain table, such as a file in its class's folder."""
    cells = {"input": example.input, "pair": example.pair, "target": list(example.targets)}
    return {KeptName.of(role, role, role): cell for role, cell in cells.items() if cell is not None}


def _with_lists_as_read(cells: dict[str, Any], example: Record) -> dict[str, Any]:
    """Replace a list of sentences by its text, and a list of flags by its labels, since a sheet has no lists."""
    spelled = dict(cells)
    for name, cell in cells.items():
        if not isinstance(cell, list) or not isinstance(name, KeptName):
            continue
        if name.role == "input":
            spelled[name] = " ".join(map(str, cell))
        elif name.role == "target":
            spelled[name] = list(example.targets)
    return spelled


def whole_rows(examples: Iterable[Record], passed_rows: deque[dict[str, Any]]) -> Iterator[SourceRow]:
    """Yield the rows of some examples, and in their places those that were left out.

    Args:
        examples: What a reader gives that keeps all columns.
        passed_rows: The queue to which that reader adds the cells of every row that it passes.
    """
    are_all_from_tables = True
    for example in examples:
        texts = (str(example.input), example.pair)
        if example.kept is None:
            are_all_from_tables = False
            yield SourceRow(_as_read(example), texts, example.targets)
            continue
        while passed_rows and (cells := passed_rows.popleft()) is not example.kept:
            yield SourceRow(cells)
        yield SourceRow(_with_lists_as_read(example.kept, example), texts, example.targets)
    if are_all_from_tables:  # Otherwise a data module may have made new examples of these rows.
        yield from map(SourceRow, passed_rows)
