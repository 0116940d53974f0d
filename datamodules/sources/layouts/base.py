"""The base classes of layouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from datamodules.sources.cells import BadRowError, cell_preview, is_empty
from datamodules.sources.record import ReadReport
from datamodules.sources.roles import Role, normal_name
from datamodules.sources.table import Row
from datamodules.sources.text import TextFile

Cells = dict[str, Any]
"""The cells of a row by their names. Nested fields have dotted names."""


@dataclass
class Layout:
    """Recognises one kind of text file, and reads its rows.

    To read a layout of your own, subclass this and override `recognised` and `rows`. Every imported subclass is asked
    about each text file, and before its parent class is. A file that none recognises is read as a table or as prose.

    Attributes:
        file: The text file. `file.lines()` yields its lines with their line ends, and `file.name` is its name.
        head: About the first 260,000 characters of the file, to recognise it by.
        suffix: The suffix of the file's name, such as `.json`, without one for compression.
        roles: The columns that the task needs.
    """

    file: TextFile
    head: str
    suffix: str
    roles: Sequence[Role]
    template: ClassVar[str | None] = None
    """Builds the input of a task that writes text, unless the user gives a template or a column."""

    @property
    def target(self) -> Role | None:
        """The target's role, if the task has one."""
        return next((role for role in self.roles if role.name == "target"), None)

    def column_choice(self) -> str | None:
        """Describe which cells `rows` takes, if it chooses them itself and keys them "input" and "target".

        With None, the reader chooses among the columns as it does in any table.
        """
        return None

    def recognised(self) -> str | None:
        """Return the layout's name, for messages, if the file has this layout. Otherwise return None."""
        raise NotImplementedError

    def rows(self) -> Iterator[Row]:
        """Yield a `Row` for each example. Every task finds cells that have the keys `"input"` and `"target"`."""
        raise NotImplementedError


class RecordLayout:
    """Recognises records by the names of their fields, and rewrites them into the rows that a task reads.

    It applies to the tasks that generate text, and to records from JSON, Parquet or memory. To read a layout of your
    own, subclass this and override `recognised` and `records`.

    Args:
        first: The first record, whose nested fields have dotted names.
        roles: The columns that the task needs.

    Attributes:
        names: The keys of the first record. Each is listed under its lower-case form, with `_` for spaces and hyphens.
    """

    columns: ClassVar[dict[str, str]] = {}
    """The columns that `records` adds, by the name of the role that each is for."""

    def __init__(self, first: dict[str, Any], roles: Sequence[Role]) -> None:
        self.names = {normal_name(key): key for key in first}
        self.roles = roles

    def recognised(self) -> str | None:
        """Return the layout's name, for messages, if the records have this layout. Otherwise return None."""
        raise NotImplementedError

    def records(self, cells: dict[str, Any]) -> list[dict[str, Any]]:
        """Turn one record of the file into any number of records. Raise `BadRowError` if it cannot be used."""
        raise NotImplementedError


class TableLayout:
    """Recognises a table by its columns and its first rows, in any format and for any task.

    It comes before any `RecordLayout`, and suits a tool's export.

    Args:
        file_name: The file's name, for messages.
        first_rows: The first rows, with their cells by name.
        roles: The columns that the task needs.
        report: Counts the rows that are left out.
        is_predicting: Whether each row needs a prediction, so that none may be left out.

    Attributes:
        head: The cells of those first rows that have any.
        names: Their keys, by the `normal_name` of each.
        has_empty_rows: Whether empty rows stand between them.
    """

    bookkeeping: ClassVar[tuple[str, ...]] = ()
    """The normal names of the columns that the tool adds for itself. No role gets one of them as a guess."""

    def __init__(
        self, file_name: str, first_rows: list[Row], roles: Sequence[Role], report: ReadReport, is_predicting: bool
    ) -> None:
        self.file_name = file_name
        self.roles = roles
        self.report = report
        self.is_predicting = is_predicting
        filled_rows = [row for row in first_rows if not is_empty(row)]
        self.head = [row.cells for row in filled_rows if isinstance(row.cells, dict)]
        keys = dict.fromkeys(key for record in self.head for key in record)
        self.names = {normal_name(key): key for key in keys}
        self.has_empty_rows = not all(map(is_empty, first_rows[len(filled_rows) :]))

    def column_of(self, role: Role) -> str | None:
        """Return the key that the user has given for a role, or else the one whose name fits it best."""
        keys = list(self.names.values())
        position = str(role.given)
        if position.isdecimal():
            return keys[int(position)] if int(position) < len(keys) else None
        return min(filter(role.answers_to, keys), key=lambda key: role.rank(key) or 0, default=None)

    def task_key(self) -> str | None:
        """Return the key of the id that the annotations of one task share, if each of them is a row."""
        return None

    def recognised(self) -> str | None:
        """Return the layout's name, for messages, if the table has this layout. Otherwise return None."""
        raise NotImplementedError

    def records(self, cells: Cells) -> list[Cells]:
        """Turn one row into any number of records. Raise `BadRowError` if it cannot be used."""
        raise NotImplementedError

    def rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Yield the rows that `records` makes. Override it if several rows make one."""
        task_key = self.task_key()
        for row in rows:
            if row.fault or not isinstance(row.cells, dict) or is_empty(row):
                yield row
                continue
            try:
                records = self.records(row.cells)
            except BadRowError as fault:
                yield Row(row.line, [], str(fault))
                continue
            task = cell_preview(row.cells.get(task_key)) if task_key else ""
            for record in records:
                yield row._replace(cells=record, task=task)
