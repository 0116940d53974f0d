"""Judges what a column of a table holds, by its first values."""

import re
from dataclasses import dataclass
from functools import cached_property

from datamodules.sources.roles import NUMBER, normal_name, repeats

# 17, wq-017, "Q 17", a UUID, or a date with its time.
_CODE = re.compile(r"\S*\d\S*|[^\W\d]{1,3}\.? #?\d+|[\d/.-]+,? [\d:.+Z-]+( ?[AP]M)?")
_DATE = re.compile(r"\d{1,4}([/.-])\d{1,2}\1\d{2,4}([T, ].*)?")
_NO_WORDS = re.compile(r"[\W\deE]+")  # Such as a list of scores.


@dataclass(eq=False)
class Column:
    """A sample of one column.

    Attributes:
        position: Its position in the table, from 0.
        name: Its name, which is empty if the table has no header.
        values: Its first cells, as text.
    """

    position: int
    name: str
    values: list[str]

    @property
    def label(self) -> str:
        """What messages call the column."""
        return repr(self.name) if self.name.strip() else f"column {self.position}"

    @property
    def field_name(self) -> str:
        """The normal form of the name, without the names of the JSON objects around it: `en` for `translation.EN`."""
        return normal_name(self.name).rpartition(".")[2]

    @cached_property
    def filled_values(self) -> list[str]:
        """The values that are not blank, stripped."""
        return [value.strip() for value in self.values if value.strip()]

    def is_blank(self) -> bool:
        """Return whether the column has neither a name nor a value."""
        return not self.filled_values and not self.name.strip()

    def character_count(self) -> int:
        return sum(len(value) for value in self.values)

    def repeats(self) -> bool:
        """Return whether the column holds a few values many times over, as labels do."""
        return repeats(self.filled_values)

    def has_duplicates(self) -> bool:
        return len(set(self.filled_values)) < len(self.filled_values)

    def holds_codes(self) -> bool:
        """Return whether every value looks like an id or a timestamp."""
        return self._all_match(_CODE)

    def holds_dates(self) -> bool:
        """Return whether every value is a date in numbers, with or without a time of day."""
        return self._all_match(_DATE)

    def holds_numbers(self) -> bool:
        return self._all_match(NUMBER)

    def holds_words(self) -> bool:
        """Return whether every value is a single word or number."""
        return self._holds_short_values(most_words=1)

    def holds_names(self) -> bool:
        """Return whether every value is one or two words, as the name of a person or of a team is."""
        return self._holds_short_values(most_words=2)

    def holds_sentences(self) -> bool:
        """Return whether most values have three words or more. Numbers count as words here."""
        sentences = sum(len(value.split()) >= 3 for value in self.filled_values)
        return sentences > 0.7 * len(self.filled_values)

    def holds_prose(self) -> bool:
        """Return whether the column holds sentences of real words, and not lists of numbers."""
        return self.holds_sentences() and not self._all_match(_NO_WORDS)

    def _holds_short_values(self, most_words: int) -> bool:
        if not self.filled_values:
            return False
        return all(len(value.split()) <= most_words and len(value) < 40 for value in self.filled_values)

    def _all_match(self, pattern: re.Pattern[str]) -> bool:
        if not self.filled_values:
            return False
        return all(pattern.fullmatch(value) for value in self.filled_values)
