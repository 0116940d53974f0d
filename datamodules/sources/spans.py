"""Reads the spans of a text, as annotation tools write them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from datamodules.sources.cells import BadRowError, cell_text
from datamodules.sources.roles import Role
from datamodules.sources.table import Row

STARTS = ("start", "start_offset", "begin", "start_char")
ENDS = ("end", "end_offset", "end_char")
LABELS = ("label", "labels", "type", "tag", "entity", "entity_group")


class MarkedSpan(NamedTuple):
    """A span with its label.

    Attributes:
        quoted: The text that the file says it marks, if it says so.
        is_inside: False if it is already known to lie outside its text.
    """

    start: int
    end: int
    label: str
    quoted: str | None = None
    is_inside: bool = True


def _first_value(item: dict[str, Any], keys: Iterable[str]) -> Any:
    """Return the value of the first of `keys` for which `item` has one."""
    for key in keys:
        if item.get(key) is not None:
            return item[key]
    return None


def read_span(item: Any) -> MarkedSpan:
    """Read `[start, end, label]`, or an object with such fields."""
    if isinstance(item, MarkedSpan):
        return item
    fields = item
    quoted = None
    if isinstance(item, dict):
        fields = [_first_value(item, keys) for keys in (STARTS, ENDS, LABELS)]
        quoted = item.get("text")
    try:
        start, end, label = fields
        # By way of `str`, so that 3.5 is refused and not rounded.
        start = int(str(start))
        end = int(str(end))
        if isinstance(label, list):
            (label,) = label
    except (TypeError, ValueError):
        raise BadRowError(f"{item!r:.80} is not a span with a start, an end and one label") from None
    return MarkedSpan(start, end, cell_text(label).strip(), quoted if isinstance(quoted, str) else None)


def _unwrapped(cell: Any) -> Any:
    """Return the list in a cell such as `{"entities": [...]}`, and any other cell as it is."""
    return cell.get("entities", cell) if isinstance(cell, dict) else cell


def with_spans_whole(row: Row) -> Row:
    """Put `entities.start`, `entities.end` and `entities.label` together again, as the objects of `entities`.

    Reading has taken them apart like any list of objects.
    """
    if not isinstance(row.cells, dict):
        return row._replace(cells=[_unwrapped(cell) for cell in row.cells])
    cells = dict(row.cells)
    list_names = set()
    for key in cells:
        list_name, _, field = key.rpartition(".")
        if field in STARTS:
            list_names.add(list_name)

    for list_name in list_names:
        prefix = f"{list_name}."
        keys = [key for key in cells if key.startswith(prefix)]
        fields = [key.removeprefix(prefix) for key in keys]
        has_labels = any(field in LABELS for field in fields)
        if not has_labels or not all(isinstance(cells[key], list) for key in keys):
            continue
        columns = [cells.pop(key) for key in keys]
        if any(len(column) != len(columns[0]) for column in columns):
            return Row(row.line, [], f"the lists of {list_name} differ in length")
        cells[list_name] = [dict(zip(fields, values, strict=True)) for values in zip(*columns, strict=True)]
    return row._replace(cells=cells)


def require_no_other_spans(row: Row, role: Role) -> None:
    """Raise if a row that lacks its file's field of spans has some in another. It would pass for one without any."""
    if not isinstance(row.cells, dict):
        return
    for key, cell in row.cells.items():
        if isinstance(cell, list) and cell and isinstance(cell[0], list | dict) and role.answers_to(key):
            raise BadRowError(f"it has no tags where the other rows do, and spans in {key!r}")
