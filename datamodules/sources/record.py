"""What a reader gives: a record for each row, and a report on the whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from datamodules.encoding.words import Worded
from datamodules.sources.times import Time


class Record(NamedTuple):
    """The text of one row.

    Attributes:
        place: The file and the line, for messages.
        input: The text, or a list where the row holds token ids.
        pair: The second text, for a task on pairs.
        targets: The texts to write, or the class.
        cell: The target as it was read. Its kind of label parses it, if it is no plain text.
        words: Where each word of the input begins and ends, if the row says so.
        kept: The cells that are copied into its prediction.
        group: The hash of its group, if it has one.
        time: Its cell in the column of times.
    """

    place: str
    input: str | list[str]
    pair: str | None = None
    targets: tuple[str, ...] = ()
    cell: Any = None
    words: Sequence[tuple[int, int]] | None = None
    kept: dict[str, Any] | None = None
    group: int | None = None
    time: Time | None = None

    @property
    def text(self) -> str:
        """The input as a handler takes it. A tagger's row keeps the words that its file has given it."""
        return Worded.of(self.input, self.words) if self.words else cast(str, self.input)


@dataclass
class ReadReport:
    """Holds what reading found, for `inspect` and for the warnings of `fit`.

    Attributes:
        files: For each file, its format and the columns chosen, in words.
        warnings: Guesses that the user should check.
        columns: The name of each role's column in the first file that has names.
        column_count: How many columns the first file has.
        class_names: The order of classes, where the data declares one.
        skipped: How many bad rows were left out.
        first_skipped: The first few of them, each with its fault.
        blank: How many rows have no input, where that is allowed.
        template: The template that a layout has brought.
        has_pairs: Whether the rows have a second text.
        left_out: How many rows are no examples, by the reason, such as "that were rejected".
        empty_fields: For each field of a template, how many rows have nothing in it.
        likely_groups: The names of unused columns that seem to say which rows belong together.
        label_separator: What the tool that wrote a file puts between labels, if its layout knows.
        asked_label: The one label that each row says yes or no to. It is empty if the rows are not of that kind, and
            None until a layout has looked.
        held_out: Which of the rows are held out, in words, if they were chosen by their groups or their times.
    """

    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    column_count: int | None = None
    class_names: list[str] = field(default_factory=list)
    skipped: int = 0
    first_skipped: list[str] = field(default_factory=list)
    blank: int = 0
    template: str | None = None
    has_pairs: bool = False
    left_out: dict[str, int] = field(default_factory=dict)
    empty_fields: dict[str, int] = field(default_factory=dict)
    likely_groups: list[str] = field(default_factory=list)
    label_separator: str | None = None
    asked_label: str | None = None
    held_out: str = ""

    def leave_out(self, reason: str) -> None:
        """Count a row that its file marks as no example."""
        self.left_out[reason] = self.left_out.get(reason, 0) + 1
