"""Finding the header, and choosing the columns that a task needs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from datamodules.errors import DataError
from datamodules.sources.delimited import TITLE_ROWS

_ID_NAME = re.compile(r"|#|no\.?|nr\.?|idx|index|key|row|unnamed:?_0|__index_level_0__|(\w+_|[a-z]|g?uu?)?id")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_USUAL_INPUTS = ("input", "inputs", "input_text", "text", "sentence", "source", "source_text", "src", "prompt")
_USUAL_TARGETS = ("target", "targets", "target_text", "tgt", "output", "response", "completion", "label")


def normal_name(name: str) -> str:
    """Names match in any case, and with spaces around or between their words."""
    return re.sub(r"[\s-]+", "_", name.replace("\ufeff", "").strip().casefold())


@dataclass(frozen=True)
class Role:
    """A column that a task needs.

    Attributes:
        name: "input", "pair" or "target". Its option is `--data.<name>_column`.
        usual: Names that the column often has, in groups. An earlier group wins over a later one.
        given: The name or position that the user gave.
        learned: The name that the column had in the training data.
        optional: Rows may do without it.
    """

    name: str
    usual: tuple[tuple[str, ...], ...] = ()
    given: str | int | None = None
    learned: str | None = None
    optional: bool = False

    @property
    def option(self) -> str:
        """The flag that settles it."""
        return f"--data.{self.name}_column"

    @property
    def groups(self) -> tuple[tuple[str, ...], ...]:
        """The task's own names, then those that any task goes by."""
        return (*self.usual, {"input": _USUAL_INPUTS, "target": _USUAL_TARGETS}.get(self.name, ()))

    def answers_to(self, cell: str) -> bool:
        """Whether a header cell names this column."""
        name = normal_name(cell)
        own = [normal_name(each) for each in (self.given, self.learned) if isinstance(each, str)]
        return bool(name) and not name.isdigit() and (name in own or any(name in group for group in self.groups))


def _name_like(cell: str, words: int = 4) -> bool:
    cell = cell.strip()
    return (
        len(cell) <= 40
        and len(cell.split()) <= words
        and not cell.endswith(("?", "!"))
        and not (_NUMBER.fullmatch(cell) or (cell.endswith(".") and not _ID_NAME.fullmatch(normal_name(cell))))
    )


def is_usual_header(cells: Sequence[str], roles: Sequence[Role]) -> bool:
    """Whether a row is a header on the strength of its names alone."""
    named = [cell for cell in cells if any(role.answers_to(cell) for role in roles)]
    if len(set(named)) >= 2:
        return True
    return bool(named) and all(cell in named or _name_like(cell) for cell in cells)


def _is_header_by_contrast(first: list[str], body: list[list[str]]) -> bool | None:
    """Judge a first row of unknown names by the rows below it. None if they do not tell."""
    if len(first) > 1 and [cell for cell in first if cell] == [str(at) for at in range(sum(map(bool, first)))]:
        return True  # pandas numbers columns that have no names.
    if not body:
        return False
    columns = [[row[at].strip() for row in body if at < len(row) and row[at].strip()] for at in range(len(first))]
    pairs = [(cell.strip(), column) for cell, column in zip(first, columns, strict=True) if column]
    if any(cell in column or _NUMBER.fullmatch(cell) for cell, column in pairs):
        return False
    for cell, column in pairs:
        numbered = all(re.fullmatch(r"\S*\d\S*", value) for value in column)
        if numbered and _name_like(cell) and not re.search(r"\d", cell):
            return True
    labels = [column for _, column in pairs if len(column) >= 20 and len(set(column)) <= len(column) / 5]
    if not all(map(_name_like, first)):
        # A long first row whose label occurs nowhere else may be a survey's header.
        return None if any(min(map(column.count, set(column))) >= 5 for column in labels) else False
    sentences = any(
        sum(not _name_like(value, 2) for value in column) >= 0.9 * len(column) and _name_like(cell, 1)
        for cell, column in pairs
    )
    if sentences or any(_ID_NAME.fullmatch(normal_name(cell)) for cell, _ in pairs[:1]):
        return True
    return False if any(len(cell.split()) > 2 for cell in first) and not labels else None


def find_header(name: str, rows: list[list[str]], roles: Sequence[Role], header: bool | None) -> int | None:
    """Which of a file's first non-empty rows is its header. Those above it are a title."""
    if header is False or not rows:
        return None
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual_width = max(set(filled), key=lambda width: (filled.count(width), width))
    for at, row in enumerate(rows[:TITLE_ROWS]):
        # "hello,question" is data if "question" is one of the labels below it.
        recurs = any(
            cell.strip() and cell in other[column : column + 1]
            for other in rows[at + 1 :]
            if other != row
            for column, cell in enumerate(row)
        )
        named = sum(any(role.answers_to(cell) for role in roles) for cell in row)
        alone = (
            filled[at] == 1
            and usual_width > 1
            and any(is_usual_header(later, roles) for later in rows[at + 1 : TITLE_ROWS])
        )
        if (
            is_usual_header(row, roles)
            and not alone
            and (named > 1 or (not recurs and all(count < usual_width for count in filled[:at])))
        ):
            return at
    start = next((at for at, count in enumerate(filled[:TITLE_ROWS]) if count > 1 or count == usual_width), 0)
    if header or (start and _is_header_by_contrast(rows[start], rows[start + 1 :])):
        return start
    verdict = _is_header_by_contrast(rows[0], rows[1:]) if start == 0 else False
    if verdict is None:
        raise DataError(
            f"{name}: cannot tell whether the first row ({_listed(rows[0])}) is a header. "
            "Pass --data.header true or --data.header false."
        )
    return 0 if verdict else None


def _listed(names: Sequence[str]) -> str:
    shown = [repr(name if len(name) <= 40 else name[:37] + "...") for name in names[:12]]
    return ", ".join(shown) + (", ..." if len(names) > 12 else "")


@dataclass
class Columns:
    """A table's columns, with its first rows to judge them by.

    Attributes:
        file: The name of the file, for messages.
        names: The header, or None where there is none.
        values: The first cells of each column.
        chosen: The position of each role's column.
    """

    file: str
    names: list[str] | None
    values: list[list[str]]
    chosen: dict[str, int] = field(default_factory=dict)

    def label(self, position: int) -> str:
        """A column as messages call it."""
        return repr(self.names[position]) if self.names and self.names[position].strip() else f"column {position}"

    def _error(self, problem: str, role: Role) -> DataError:
        have = (
            f"Its columns are {_listed(self.names)}"
            if self.names
            else f"It has no header and {len(self.values)} column(s)"
        )
        hint = " If it should have more, give --data.delimiter." if len(self.values) == 1 else ""
        return DataError(f"{self.file}: {problem}. {have}; name one, or its position from 0, with {role.option}.{hint}")

    def _named(self, wanted: Sequence[str]) -> list[int]:
        return [
            at
            for at, name in enumerate(self.names or [])
            if normal_name(name) in wanted and at not in self.chosen.values()
        ]

    def _by_option(self, role: Role, given: str | int) -> int | None:
        exact = [at for at, name in enumerate(self.names or []) if name == given]
        # A header such as 2020 arrives from the command line as a number.
        by_name = isinstance(given, str) or given >= len(self.values)
        matches = (exact or self._named([normal_name(str(given))])) if by_name else []
        if len(matches) > 1:
            raise self._error(f"{len(matches)} columns are named {given!r}", role)
        if not matches and str(given).isdecimal() and int(given) < len(self.values):
            matches = [int(given)]
        if matches and matches[0] in self.chosen.values():
            raise self._error(f"{self.label(matches[0])} is given for two purposes", role)
        return matches[0] if matches else None

    def _by_name(self, role: Role) -> int | None:
        learned = (normal_name(role.learned),) if role.learned else ()
        for group in (learned, *role.groups):
            matches = self._named(group)
            if len(matches) > 1:
                raise self._error(f"the {role.name} could be {' or '.join(map(self.label, matches))}", role)
            if matches:
                return matches[0]
        return None

    def _is_id(self, position: int) -> bool:
        if self.names and _ID_NAME.fullmatch(normal_name(self.names[position])):
            return True
        values = [value.strip() for value in self.values[position]]
        if position > 0 or len(set(values)) < len(values) or any(len(value.split()) != 1 for value in values):
            return False
        return all(re.search(r"\d", value) for value in values) or any(" " in value.strip() for value in self.values[1])

    def _repeats(self, position: int) -> bool:
        values = self.values[position]
        return len(values) >= 4 and len(set(values)) <= len(values) / 2

    def choose(self, roles: Sequence[Role]) -> None:
        """Fill `chosen`: by the user's options, then by usual names, then by position."""
        needed = [role for role in roles if not role.optional]
        lone = len(self.values) == 1 and len(needed) == 1 and self.names is None
        for role in roles:
            if role.given is not None and not lone:
                if (position := self._by_option(role, role.given)) is not None:
                    self.chosen[role.name] = position
                elif not role.optional:
                    raise self._error(f"there is no column {role.given!r}", role)
        for role in roles:
            if role.given is None and (position := self._by_name(role)) is not None:
                self.chosen[role.name] = position
        if missing := [role for role in needed if role.name not in self.chosen]:
            self._by_position(missing, [role for role in roles if role.optional and role.given is None])

    def _by_position(self, missing: list[Role], optional: list[Role]) -> None:
        free = [
            at
            for at, values in enumerate(self.values)
            if at not in self.chosen.values()
            and (any(map(str.strip, values)) or (self.names and self.names[at].strip()))
        ]
        named_id = bool(free and self.names and _ID_NAME.fullmatch(normal_name(self.names[free[0]])))
        while free and (named_id or len(free) > len(missing)) and self._is_id(free[0]):
            free.pop(0)
        if len(free) < len(missing):
            raise self._error(f"found no column for the {missing[len(free)].name}", missing[len(free)])
        if self.chosen and len(free) > len(missing):
            raise self._error(f"the {missing[0].name} could be {' or '.join(map(self.label, free[:4]))}", missing[0])
        unplaced = missing + [role for role in optional if role.name not in self.chosen and len(free) == 2]
        if len(missing) > 1 and self._repeats(free[0]) and not self._repeats(free[1]):
            raise self._error(
                f"{self.label(free[0])} would be the input, but it repeats like a label or an id", missing[0]
            )
        self.chosen.update({role.name: position for role, position in zip(unplaced, free, strict=False)})
