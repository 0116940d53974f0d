"""What a layout has to say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from datamodules.sources.roles import Role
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

    @classmethod
    def kinds(cls) -> list[type["Layout"]]:
        return [each for child in cls.__subclasses__() for each in (*child.kinds(), child)]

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
