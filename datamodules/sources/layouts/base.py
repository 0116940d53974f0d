"""What a layout has to say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from datamodules.sources.roles import Role, normal_name
from datamodules.sources.table import Row
from datamodules.sources.text import TextFile


@dataclass
class Layout:
    """Each subclass is asked about each text file, before its parent. One that none recognises is a table, or prose.

    Attributes:
        file: The text.
        head: Its first 256 Ki characters.
        suffix: That of its name, such as `.json`, without one for compression.
        roles: The columns that the task needs.
    """

    file: TextFile
    head: str
    suffix: str
    roles: Sequence[Role]
    template: ClassVar[str | None] = None
    """Builds the input of a task that writes text, unless the user says how."""

    @property
    def target(self) -> Role | None:
        """The target's role, if the task has one."""
        return next((role for role in self.roles if role.name == "target"), None)

    def placed(self) -> str | None:
        """If `rows` has chosen the cells itself, and keys them "input" and "target": that choice, in words."""
        return None

    def recognised(self) -> str | None:
        """The layout's name, for messages, if the file has it."""
        raise NotImplementedError

    def rows(self) -> Iterator[Row]:
        """The rows, streamed. Cells under the keys "input" and "target" suit every task."""
        raise NotImplementedError


class RecordLayout:
    """A layout of named fields, be they in JSON, Parquet or memory. It is for the tasks that write a text.

    Args:
        first: The first record, whose nested fields have dotted names.
        roles: The columns that the task needs.

    Attributes:
        names: The keys of the first record, by their `normal_name`.
    """

    columns: ClassVar[dict[str, str]] = {}
    """For each role, a column that `records` adds."""

    def __init__(self, first: dict[str, Any], roles: Sequence[Role]) -> None:
        self.names, self.roles = {normal_name(key): key for key in first}, roles

    def recognised(self) -> str | None:
        """The layout's name, for messages, if the records have it."""
        raise NotImplementedError

    def records(self, cells: dict[str, Any]) -> list[dict[str, Any]]:
        """The records that one stands for. A `BadRowError` makes it a bad row."""
        raise NotImplementedError
