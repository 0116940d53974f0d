"""Passes a table through the `TableLayout` that recognises its first rows, if any does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from datamodules.sources.cells import cell_preview, is_empty
from datamodules.sources.first_rows import split_off_head
from datamodules.sources.layouts import TableLayout
from datamodules.sources.record import ReadReport
from datamodules.sources.roles import Role
from datamodules.sources.table import Row, Table
from datamodules.subclasses import subclasses


def _by_name(rows: Iterator[Row], names: list[str], may_be_short: bool) -> Iterator[Row]:
    """Key the cells of each row by the names in the header."""
    for row in rows:
        if row.fault or is_empty(row):
            yield row
            continue
        is_too_long = any(cell_preview(cell).strip() for cell in list(row.cells)[len(names) :])
        if is_too_long or (len(row.cells) < len(names) and not may_be_short):
            yield Row(row.line, [], f"{len(row.cells)} cell(s) where the table has {len(names)}")
        else:
            yield row._replace(cells=dict.fromkeys(names) | dict(zip(names, row.cells, strict=False)))


def _as_records(head: list[Row], rest: Iterator[Row], may_be_short: bool) -> Iterator[Row]:
    """Return rows whose cells go by name. Where they go by position, the first row is taken for a header."""
    first = next((row for row in head if not row.fault and not is_empty(row)), None)
    if first is None or isinstance(first.cells, dict):
        return chain(head, rest)
    names = [cell_preview(cell).strip() for cell in first.cells]
    return _by_name(chain(head[head.index(first) + 1 :], rest), names, may_be_short)


def with_table_layout(table: Table, name: str, roles: Sequence[Role], report: ReadReport, is_predicting: bool) -> Table:
    """Return the table as its layout reads it. The layout counts in `report` the rows that it leaves out."""
    if table.is_plain_text or table.column_choice:
        return table
    head, rest = split_off_head(table.rows)
    may_be_short = table.unit == "row"
    first_records = list(_as_records(head, iter(()), may_be_short))
    for layout_class in subclasses(TableLayout, children_first=True):
        layout = layout_class(name, first_records, roles, report, is_predicting)
        if layout.head and (layout_name := layout.recognised()):
            rows = layout.rows(_as_records(head, rest, may_be_short))
            return replace(
                table,
                rows=rows,
                format_name=f"{table.format_name}, {layout_name}",
                bookkeeping=layout.bookkeeping,
                has_tasks=layout.task_key() is not None,
                has_layout=True,
            )
    return replace(table, rows=chain(head, rest))
