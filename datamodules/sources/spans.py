"""Lists of character spans, which reading takes apart like any list of objects."""

from datamodules.sources.table import Row

STARTS = ("start", "start_offset", "begin", "start_char")
ENDS = ("end", "end_offset", "end_char")
LABELS = ("label", "labels", "type", "tag", "entity", "entity_group")


def with_spans_whole(row: Row) -> Row:
    """Put `entities.start`, `entities.end` and `entities.label` together again, as the objects of `entities`."""
    if not isinstance(row.cells, dict):
        return row
    cells = dict(row.cells)
    for owner in {key.rpartition(".")[0] for key in cells if key.rpartition(".")[2] in STARTS}:
        fields = {key.removeprefix(f"{owner}."): key for key in cells if key.startswith(f"{owner}.")}
        if fields.keys() & LABELS and all(isinstance(cells[key], list) for key in fields.values()):
            columns = [cells.pop(key) for key in fields.values()]
            if len(set(map(len, columns))) > 1:
                return Row(row.line, [], f"the lists of {owner} differ in length")
            cells[owner] = [dict(zip(fields, values, strict=True)) for values in zip(*columns, strict=True)]
    return row._replace(cells=cells)
