"""Finds the groups of rows that belong together, such as one customer's tickets or the questions on one passage."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from datamodules.sources.cells import BadRowError, cell_text, running_text
from datamodules.sources.column import Column
from datamodules.sources.roles import Role, is_id_name, normal_name
from datamodules.sources.table import Row

_PASSAGE_WORDS = {"context", "passage", "paragraph", "document", "article", "story", "evidence"}
_QUESTION_NAMES = ("question", "query")
_GROUP_WORDS = {
    "customer", "client", "user", "username", "account", "author", "speaker", "sender", "patient", "student", "company",
    "thread", "conversation", "dialogue", "session", "document", "doc", "group",
}  # fmt: skip
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_WHOLE_NUMBER_AS_FLOAT = re.compile(r"(\d+)\.0")
_LARGEST_SHARE = 0.2
_FIRST_ROWS = 200


def group_hash(name: str) -> int | None:
    """Return a 64-bit hash of a group's name, whatever its case and spacing. A blank name is that of no group."""
    name = " ".join(name.casefold().split())
    if not name:
        return None
    if match := _WHOLE_NUMBER_AS_FLOAT.fullmatch(name):  # pandas writes 17.0 in a column that has a blank cell.
        name = match[1]
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8, person=b"group").digest()
    return int.from_bytes(digest, "little")


def passage_field(fields: Sequence[str]) -> str | None:
    """Return the field of a template that holds a passage: one that is named so, or the only one beside a question."""
    if len(fields) < 2:
        return None
    for field in fields:
        if _PASSAGE_WORDS.intersection(_BETWEEN_WORDS.split(normal_name(field))):
            return field
    others = [field for field in fields if normal_name(field) not in _QUESTION_NAMES]
    return others[0] if len(others) == 1 else None


@dataclass(frozen=True)
class Splitting:
    """What a reader needs to tell which rows belong together, and which are the latest.

    Attributes:
        roles: The columns that the user has named, as the roles "group" and "time".
        finds_groups: Whether a passage, a document or a conversation makes a group of rows that have no named one.
    """

    roles: tuple[Role, ...] = ()
    finds_groups: bool = False

    def group_of(self, row: Row, cells: Mapping[str, Any], passage_role: str | None) -> int | None:
        """Return the hash of a row's group, if it has one. `cells` has the row's cells by role."""
        if isinstance(cells.get("group"), list | dict | bytes):
            raise BadRowError("its cell in --data.group_column is no single name or number")
        named_group = group_hash(cell_text(cells["group"])) if "group" in cells else None
        if named_group is not None or not self.finds_groups:
            return named_group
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


def too_large_groups(groups: Iterable[int | None]) -> frozenset[int]:
    """Given each row's group, return the groups that have over a fifth of the rows.

    This is for groups that nobody has named. A model that trains on a few passages is meant for new questions on
    those, and a passage that most rows share may be a mere "N/A". If the first rows have no group, no more are read.
    """
    groups = iter(groups)
    sizes = Counter(islice(groups, _FIRST_ROWS))
    if sizes.keys() <= {None}:
        return frozenset()
    sizes.update(groups)
    largest_size = _LARGEST_SHARE * sizes.total()
    return frozenset(group for group, size in sizes.items() if group is not None and size > largest_size)
