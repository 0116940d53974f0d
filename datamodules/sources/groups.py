"""Finds the groups of rows that belong together, such as one customer's tickets or the questions on one passage."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol, Self, TypeVar

from datamodules.sources.cells import cell_text, running_text
from datamodules.sources.column import Column
from datamodules.sources.roles import Role, is_id_name, normal_name
from datamodules.sources.table import Row

_PASSAGE_NAMES = ("context", "passage", "paragraph", "document", "article", "story")
_GROUP_WORDS = {
    "customer", "client", "user", "username", "account", "author", "speaker", "sender", "patient", "student", "company",
    "thread", "conversation", "dialogue", "session", "document", "doc", "group",
}  # fmt: skip
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_WHOLE_NUMBER_AS_FLOAT = re.compile(r"(\d+)\.0")
_MIN_FOUND_GROUPS = 10
_MAX_ROWS_TO_FIND_THEM = 2000


def group_hash(name: str) -> int | None:
    """Return a 64-bit hash of a group's name, whatever its case and spacing. A blank name is that of no group."""
    name = " ".join(name.casefold().split())
    if not name:
        return None
    if match := _WHOLE_NUMBER_AS_FLOAT.fullmatch(name):  # pandas writes 17.0 in a column that has a blank cell.
        name = match[1]
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8, person=b"group").digest()
    return int.from_bytes(digest, "little")


def role_of_passage(column_names: Mapping[str, str]) -> str | None:
    """Return the role whose column holds a passage, if the input is made of that and of another column."""
    input_roles = [role for role in column_names if role != "target"]
    if len(input_roles) < 2:
        return None
    return next((role for role in input_roles if normal_name(column_names[role]) in _PASSAGE_NAMES), None)


@dataclass(frozen=True)
class Splitting:
    """What a reader needs to tell which rows belong together, and which are the latest.

    Attributes:
        roles: The columns that the user has named, as the roles "group" and "time".
        finds_groups: Whether a passage, a document or a conversation makes its rows a group.
    """

    roles: tuple[Role, ...] = ()
    finds_groups: bool = False

    def group_of(self, row: Row, cells: Mapping[str, Any], passage_role: str | None) -> int | None:
        """Return the hash of a row's group, if it has one. `cells` has the row's cells by role."""
        if "group" in cells:
            return group_hash(cell_text(cells["group"]))
        if not self.finds_groups:
            return None
        if passage_role is not None:
            return group_hash(running_text(cells[passage_role], allow_words=True))
        return group_hash(row.group) if row.group else None


def looks_like_group(column: Column) -> bool:
    """Return whether a column that the task does not read seems to say which rows belong together."""
    if len(set(column.filled_values)) < 2 or column.holds_prose():
        return False
    words = _BETWEEN_WORDS.split(column.name)
    if words and normal_name(words[-1]) in ("id", "name", "no", "number", "email"):
        words = words[:-1]
    if words and normal_name(words[-1]) in _GROUP_WORDS:
        return True
    return bool(column.name.strip()) and is_id_name(column.name) and column.has_duplicates()


class _Grouped(Protocol):
    @property
    def group(self) -> int | None: ...

    def _replace(self, *, group: None) -> Self: ...


Grouped = TypeVar("Grouped", bound=_Grouped)


def without_too_few_groups(records: Iterable[Grouped]) -> Iterator[Grouped]:
    """Yield the records, without their groups if the first rows have under ten.

    This is for groups that nobody has asked for. A model that trains on a few passages is meant for new questions on
    those, and a few groups could not be split anyway. A row without a group counts as one.
    """
    records = iter(records)
    waiting: list[Grouped] = []
    groups = set()
    lone_rows = 0
    for record in records:
        if record.group is None:
            lone_rows += 1
        else:
            groups.add(record.group)
        if groups:
            waiting.append(record)
        else:
            yield record
        if len(groups) + lone_rows >= _MIN_FOUND_GROUPS:
            yield from chain(waiting, records)
            return
        if len(waiting) >= _MAX_ROWS_TO_FIND_THEM:
            break
    for record in chain(waiting, records):
        yield record._replace(group=None)
