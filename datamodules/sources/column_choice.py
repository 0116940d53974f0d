"""Keeps track of which column of a table has which role, while the columns are chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from datamodules.errors import ColumnError, DataError
from datamodules.sources.column import Column
from datamodules.sources.roles import Role, listed, normal_name


@dataclass
class ColumnChoice:
    """Holds the columns of one table, and the role that each has been given so far.

    Attributes:
        file_name: The file's name, for messages.
        columns: All columns of the table.
        has_names: Whether the columns have names, from a header or from the keys of records.
        chosen: The column of each role, by the role's name.
        flag_columns: The columns that each stand for one label. No role can have them.
        splitting_columns: The columns of groups and times. A role gets one only by its name, and never as a guess.
        bookkeeping: The normal names of the columns that a tool has added for itself. They are no guess either.
        has_pairs: Whether the rows must have a second text, must be read without one, or (None) may show it.
        template: The template that joins a question and its passage, if the table turns out to need one.
        warnings: Guesses that the user should check.
    """

    file_name: str
    columns: list[Column]
    has_names: bool
    chosen: dict[str, Column] = field(default_factory=dict)
    flag_columns: list[Column] = field(default_factory=list)
    splitting_columns: list[Column] = field(default_factory=list)
    bookkeeping: tuple[str, ...] = ()
    has_pairs: bool | None = False
    template: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """The names of the columns, or an empty list if they have none."""
        return [column.name for column in self.columns] if self.has_names else []

    def given_column(self, role: Role, given: str | int) -> Column | None:
        """Return the column that the user gave by its name or position. Only an optional role may lack it."""
        matches = []
        # A header such as 2020 arrives from the command line as a number.
        if isinstance(given, str) or given >= len(self.columns):
            matches = self._columns_named(given)
        if len(matches) > 1:
            raise self.error(f"{len(matches)} columns are named {given!r}", role)

        if matches:
            column = matches[0]
        elif str(given).isdecimal() and int(given) < len(self.columns):
            column = self.columns[int(given)]
        elif role.optional:
            return None
        else:
            raise self.error(f"there is no column {given!r}", role, ColumnError)
        if column in self.taken_columns():
            raise self.error(f"{column.label} is given for two purposes", role)
        return column

    def looks_like_label(self, column: Column) -> bool:
        """Return whether a column holds single words or numbers, while another holds sentences."""
        return column.holds_words() and any(other.holds_sentences() for other in self.columns)

    def error(self, problem: str, role: Role, error_type: type[DataError] = DataError) -> DataError:
        """Return an error that states a problem, lists the columns, and names the option that chooses one."""
        if self.has_names:
            columns = f"The file's columns are {listed(self.names)}"
        else:
            columns = f"The file has no header and {len(self.columns)} column(s)"
        message = f"{self.file_name}: {problem}. {columns}; name one, or its position from 0, with {role.option}."
        if len(self.columns) == 1:
            message += " If the file should have more columns, give --data.delimiter."
        return error_type(message)

    def ambiguity_error(self, role: Role, candidates: Sequence[Column]) -> DataError:
        """Return the error for a role that several columns fit equally well."""
        if role.classes:  # Dates and amounts are seldom classes.
            likely = [column for column in candidates if column.repeats() and not column.holds_codes()]
            candidates = likely or candidates
        labels = " or ".join(column.label for column in candidates[:4])
        return self.error(f"the {role.name} could be {labels}", role)

    def warn(self, message: str) -> None:
        """Note a guess that the user should check."""
        self.warnings.append(f"{self.file_name}: {message}")

    def taken_columns(self) -> list[Column]:
        """Return the columns that have a role, or stand for a label."""
        return [*self.flag_columns, *self.chosen.values()]

    def free_columns(self) -> list[Column]:
        """Return the columns that are neither taken nor blank."""
        taken = self.taken_columns()
        return [column for column in self.columns if column not in taken and not column.is_blank()]

    def unused_columns(self) -> list[Column]:
        """Return the columns that nothing reads so far."""
        return [column for column in self.free_columns() if not self.is_set_aside(column)]

    def is_set_aside(self, column: Column) -> bool:
        """Return whether a column has a purpose of its own, so that it is never guessed to be a text or a label."""
        return column in self.splitting_columns or normal_name(column.name) in self.bookkeeping

    def _columns_named(self, name: str | int) -> list[Column]:
        """Return the columns of exactly this name or, if there are none, those whose name has its normal form."""
        if not self.has_names:
            return []
        exact_matches = [column for column in self.columns if column.name == name]
        if exact_matches:
            return exact_matches
        return [column for column in self.columns if normal_name(column.name) == normal_name(str(name))]
