"""Chooses the columns that a task needs: by the user's options, then by usual names, then by position."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from datamodules.errors import ColumnError, DataError
from datamodules.sources.column import Column
from datamodules.sources.roles import Role, is_id_name, listed, normal_name
from datamodules.sources.second_text import holds_text, no_pair_error, partners_among, passage_template, unnamed_pair


@dataclass
class ColumnChooser:
    """Gives each role a column of one table.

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

    def choose(self, roles: Sequence[Role]) -> None:
        """Fill `chosen`. Raise where more than one reading is likely."""
        required = [role for role in roles if not role.optional]
        # A file of bare texts has nothing to choose from, whichever column the user named for other files.
        is_bare_texts = len(self.columns) == 1 and len(required) == 1 and not self.has_names
        if not is_bare_texts:
            self._choose_given(roles)
        for role in roles:
            if role.given is None:
                self._choose_by_name(role)

        first_role = roles[0]
        last_role = roles[-1]
        if first_role.second_text == "pair":
            self._choose_pair(first_role, last_role)
        elif first_role.second_text is not None:
            self._choose_passage(first_role, last_role)
        if last_role.classes and self.has_names and "input" not in self.chosen:
            self._choose_only_text(last_role)
        missing = [role for role in required if role.name not in self.chosen]
        input_is_guess = first_role in missing
        if missing:
            optional = [role for role in roles if role.optional and role.given is None]
            self._choose_by_position(missing, optional)
        if input_is_guess and last_role.classes and (last_role in missing or last_role.optional):
            self._swap_if_labels_come_first()

        if input_is_guess and last_role.optional and self.has_names:
            self._require_only_text(first_role, last_role)

        writes_text = len(required) > 1 and not last_role.classes
        self._check_input(first_role, is_guess=input_is_guess, writes_text=writes_text)
        self._warn_of_unread_partners(required)
        if not self.warnings:
            self._warn_of_unused_text(required)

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
        if column in self._taken_columns():
            raise self.error(f"{column.label} is given for two purposes", role)
        return column

    def looks_like_label(self, column: Column) -> bool:
        """Return whether a column holds single words or numbers, while another holds sentences."""
        return column.holds_words() and any(other.holds_sentences() for other in self.columns)

    def error(self, problem: str, role: Role, error_type: type[DataError] = DataError) -> DataError:
        """Return an error that states a problem, lists the columns, and names the option that chooses one."""
        if self.has_names:
            columns = f"Its columns are {listed(self.names)}"
        else:
            columns = f"It has no header and {len(self.columns)} column(s)"
        message = f"{self.file_name}: {problem}. {columns}; name one, or its position from 0, with {role.option}."
        if len(self.columns) == 1:
            message += " If it should have more, give --data.delimiter."
        return error_type(message)

    def _ambiguity_error(self, role: Role, candidates: Sequence[Column]) -> DataError:
        if role.classes:  # Dates and amounts are seldom classes.
            likely = [column for column in candidates if column.repeats() and not column.holds_codes()]
            candidates = likely or candidates
        labels = " or ".join(column.label for column in candidates[:4])
        return self.error(f"the {role.name} could be {labels}", role)

    def _warn(self, message: str) -> None:
        self.warnings.append(f"{self.file_name}: {message}")

    def _taken_columns(self) -> list[Column]:
        return [*self.flag_columns, *self.chosen.values()]

    def _free_columns(self) -> list[Column]:
        taken = self._taken_columns()
        return [column for column in self.columns if column not in taken and not column.is_blank()]

    def unused_columns(self) -> list[Column]:
        """Return the columns that nothing reads so far."""
        return [column for column in self._free_columns() if not self.is_set_aside(column)]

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

    def _choose_given(self, roles: Sequence[Role]) -> None:
        for role in roles:
            if role.given is None:
                continue
            column = self.given_column(role, role.given)
            if column is not None:
                self.chosen[role.name] = column

    def _choose_by_name(self, role: Role) -> None:
        ranks: dict[Column, int] = {}
        for column in self._free_columns():
            rank = role.rank(column.name)
            if rank is None:
                continue
            # "id" and "no" are also the codes of Indonesian and Norwegian.
            if role.words and is_id_name(column.name) and column.holds_codes():
                continue
            ranks[column] = rank
        if not ranks:
            return
        best_rank = min(ranks.values())
        candidates = [column for column, rank in ranks.items() if rank == best_rank]
        if any(column.filled_values for column in candidates):
            candidates = [column for column in candidates if column.filled_values]
        if len(candidates) > 1:
            raise self._ambiguity_error(role, candidates)
        self.chosen[role.name] = candidates[0]

    def _text_partners(self, role: Role) -> list[Column]:
        return [column for column in partners_among(self.unused_columns(), role) if holds_text(column)]

    def _unread_partner_error(self, role: Role, partner: Column) -> DataError:
        _, advice = role.partners
        column = self.chosen["input"].label
        return DataError(
            f"{self.file_name}: {partner.label} seems to belong with {column}. {advice} "
            f"To read {column} alone, give {role.option} {column}."
        )

    def _choose_pair(self, role: Role, target: Role) -> None:
        """Take a second text by its name, or else the only two columns of sentences."""
        is_required = self.has_pairs is True
        if not is_required and (self.has_pairs is False or role.given is not None):
            return
        if "input" in self.chosen:
            partners = self._text_partners(role)
            has_blanks = any(len(column.filled_values) < len(column.values) / 2 for column in partners)
            if len(partners) > 1 or (has_blanks and not is_required):
                raise self._unread_partner_error(role, partners[0])
            if partners:
                self.chosen["pair"] = partners[0]
        elif is_required or not target.optional:
            needs_label = not target.optional and "target" not in self.chosen
            texts = unnamed_pair(self.unused_columns(), needs_label)
            if is_required and not texts and len(self.columns) == 2:
                texts = self.unused_columns()
            self.chosen |= dict(zip(("input", "pair"), texts, strict=False))
        if is_required and "pair" not in self.chosen:
            raise no_pair_error(self.file_name)

    def _choose_passage(self, role: Role, target: Role) -> None:
        """Join a question with its passage. Raise for any other text that belongs with the input."""
        is_open = self.has_pairs is None and role.given is None and role.learned is None
        partners = self._text_partners(role) if is_open and "input" in self.chosen else []
        if role.second_text == "passage" and partners:
            self.template = passage_template(self.chosen["input"], partners)
        if self.template is not None:
            self.chosen["passage"] = partners[0]
        elif partners and not target.optional:
            raise self._unread_partner_error(role, partners[0])

    def _choose_only_text(self, target: Role) -> None:
        """Take a column of sentences for the input, if all others hold only ids, dates, numbers or short names."""
        others = self.unused_columns()
        if "target" not in self.chosen and (target.optional or self._may_go_by_position()):
            return
        texts = [column for column in others if not column.holds_codes() and not column.holds_names()]
        if len(others) > 1 and len(texts) == 1 and texts[0].holds_prose() and not texts[0].repeats():
            self.chosen["input"] = texts[0]

    def _may_go_by_position(self) -> bool:
        """Return whether the first two columns after any ids may be the text and the labels, in either order."""
        free = self._columns_after_ids(needed=2)
        return len(free) < 2 or not free[0].holds_words() or free[1].holds_sentences()

    def _columns_after_ids(self, needed: int) -> list[Column]:
        free = self.unused_columns()
        while free and self._begins_with_id(free, needed):
            free.pop(0)
        return free

    def _begins_with_id(self, free: list[Column], needed: int) -> bool:
        """Return whether the first of the free columns holds ids. Its values count only if it can be spared."""
        first = free[0]
        if self.has_names and is_id_name(first.name):
            return True
        if len(free) <= needed:
            return False
        if "input" in self.chosen and first.position > self.chosen["input"].position:
            return False
        if first.holds_codes():
            return not first.repeats()
        has_questions = any(str(value).endswith("?") for value in first.filled_values)
        return first.holds_words() and not has_questions and not first.has_duplicates() and free[1].holds_sentences()

    def _choose_by_position(self, missing: list[Role], optional: list[Role]) -> None:
        """Give the free columns to the `missing` roles, from left to right and after any ids."""
        free = self._columns_after_ids(needed=len(missing))
        if len(free) < len(missing):
            role = missing[len(free)]
            raise self.error(f"found no column for the {role.name}", role, ColumnError)

        spare = free[len(missing) :]
        if spare and self.chosen:
            raise self._ambiguity_error(missing[0], free)
        for role, column in zip(missing, free, strict=False):
            if column.field_name in role.foreign:
                side = "source" if role.name == "input" else "target"
                raise self.error(f"{column.label} is not --data.{side}_lang", role)
            # A second id may stand before the target, as in Tatoeba's export of pairs.
            if spare and role.name == "target" and not role.classes and column.holds_numbers():
                raise self._ambiguity_error(role, [column, *spare])
        if self.has_names and spare and len(missing) > 1:
            is_training_on_texts = self.has_pairs is None and not missing[-1].classes
            if (
                is_training_on_texts
                and free[1].character_count() > 2 * free[0].character_count()
                and holds_text(spare[0])
            ):
                # The second may be a passage, and the third the answer.
                raise self._ambiguity_error(missing[-1], free[1:])
            taken = " and ".join(column.label for column in free[: len(missing)])
            self._warn(f"took {taken} by their position, and not {spare[0].label}. Check that.")

        roles = list(missing)
        if len(free) == 2:  # With more columns, there is no telling which an optional role would have.
            roles += [role for role in optional if role.name not in self.chosen]
        for role, column in zip(roles, free, strict=False):
            self.chosen[role.name] = column

    def _swap_if_labels_come_first(self) -> None:
        """Take a column for the labels if it has short values that repeat, and stands before the only texts."""
        first = self.chosen["input"]
        second = self.chosen.get("target")
        if second is None or first.holds_sentences():
            return
        if any(column.holds_sentences() for column in self._free_columns()):
            return
        if first.repeats() and second.holds_sentences() and not second.repeats():
            self.chosen["input"] = second
            self.chosen["target"] = first

    def _require_only_text(self, role: Role, target: Role) -> None:
        """Raise if the input to predict for was taken by its position, and is no text or not the only one."""
        others = self.unused_columns()
        guessed_class = self.chosen.get("target") if target.classes else None
        if guessed_class is not None and not target.answers_to(guessed_class.name):
            others.append(guessed_class)
        guessed = self.chosen["input"]
        rivals = [column for column in others if column.holds_prose()]
        if rivals and not self.looks_like_label(guessed):
            raise self._ambiguity_error(role, [guessed, *rivals])
        if role.learned is not None and not rivals and (guessed.holds_codes() or not guessed.filled_values):
            raise self.error(f"there is no column {role.learned!r}, and {guessed.label} holds no text", role)

    def _check_input(self, role: Role, *, is_guess: bool, writes_text: bool) -> None:
        """Raise or warn if the input was chosen on weak grounds, and does not look like an input."""
        column = self.chosen["input"]
        # A column called "source" is just as often where a text came from.
        has_doubtful_name = role.given is None and normal_name(column.name) in ("source", "src")
        if is_guess:
            rivals = [other for other in self.columns if other is not column]
        elif has_doubtful_name:
            rivals = self._free_columns()
        else:
            return

        # Where the task is to write text, distinct words beside sentences may be a dictionary.
        may_be_dictionary = writes_text and is_guess and not column.has_duplicates() and not column.holds_codes()
        texts = [rival for rival in rivals if rival.holds_sentences()]
        if texts and column.holds_words() and not may_be_dictionary:
            reason = f"it looks like a label or an id, and {texts[0].label} like text"
            raise self.error(f"{column.label} would be the input, but {reason}", role)
        if is_guess and column.repeats() and not all(taken.repeats() for taken in self._taken_columns()):
            raise self.error(f"{column.label} would be the input, but it repeats like a label or an id", role)

        if not self.has_names:
            return
        for other in self._free_columns():
            if other.character_count() > 2 * column.character_count():
                self._warn(f"the input is {column.label}, though {other.label} holds more text. {role.option} chooses.")
                return

    def _warn_of_unread_partners(self, roles: Sequence[Role]) -> None:
        """Warn of a column that seems to belong to a chosen one, as a hypothesis does to its premise."""
        for role in roles:
            _, advice = role.partners
            for column in partners_among(self._free_columns(), role)[:1]:
                self._warn(f"only {self.chosen[role.name].label} is read, and not {column.label}. {advice}")

    def _warn_of_unused_text(self, roles: Sequence[Role]) -> None:
        """Warn of the first column of prose that is not read, unless the user has chosen all columns."""
        if not self.has_names or all(role.given is not None for role in roles):
            return
        foreign_names = {name for role in roles for name in role.foreign}
        for column in self.unused_columns():
            words_of_name = re.split(r"[_.]", normal_name(column.name))
            if column.holds_prose() and foreign_names.isdisjoint(words_of_name):
                options = " and ".join(role.option for role in roles)
                self._warn(f"the text in {column.label} is not used. If that is meant, give {options}.")
                return
