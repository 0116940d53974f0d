"""Restores lists of character spans, which reading takes apart like any list of objects."""

from datamodules.sources.table import Row

STARTS = ("start", "start_offset", "begin", "start_char")
ENDS = ("end", "end_offset", "end_char")
LABELS = ("label", "labels", "type", "tag", "entity", "entity_group")


def with_spans_whole(row: Row) -> Row:
    """Put `entities.start`, `entities.end` and `entities.label` together again, as the objects of `entities`."""
    if not isinstance(row.cells, dict):
        return row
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
