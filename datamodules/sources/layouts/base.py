"""The base classes of layouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from datamodules.sources.roles import Role, normal_name
from datamodules.sources.table import Row
from datamodules.sources.text import TextFile


@dataclass
class Layout:
    """Recognises one kind of text file, and reads its rows.

    Each subclass is asked about each text file, before its parent is. A file that none recognises is read as a table
    or as prose.

    Attributes:
        file: The text.
        head: Its first 256 Ki characters.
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
        """Yield the rows, one at a time. Cells under the keys "input" and "target" suit every task."""
        raise NotImplementedError


class RecordLayout:
    """Recognises records by their fields, be they in JSON, Parquet or memory, for the tasks that write a text.

    Args:
        first: The first record, whose nested fields have dotted names.
        roles: The columns that the task needs.

    Attributes:
        names: The keys of the first record, by their `normal_name`.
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
