"""The columns that a task needs, and the names that they go by."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

GENERAL_NAMES = {
    "input": ("input", "inputs", "input_text", "text", "sentence", "source", "source_text", "src", "prompt"),
    "target": ("target", "targets", "target_text", "tgt", "output", "response", "completion", "label"),
}
DOCUMENT_NAMES = (("text",), ("input_ids",), ("content", "document", "body", "article", "sentence"))
"""Those of a column of running text."""
TEMPLATE_OPTION = "--data.input_template"
_ID_NAME = re.compile(r"|#|no|nr|idx|index|key|row|unnamed:?_0|__index_level_0__|(\w+_|[a-z]|g?uu?)?id")
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def normal_name(name: str) -> str:
    """Names match in any case, with spaces around or between their words, and with a mark after them."""
    return re.sub(r"[\s-]+", "_", name.replace("\ufeff", "").strip().casefold()).rstrip("?.:")


def is_id_name(name: str) -> bool:
    """Whether a column's name marks it as an id."""
    return bool(_ID_NAME.fullmatch(normal_name(name)) or re.search(r"[a-z]I[dD]$", name.strip()))


def repeats(values: Sequence[str]) -> bool:
    """Whether a column holds a few values many times over, as labels do."""
    return len(values) >= 4 and len(set(values)) <= len(values) / 2


def listed(names: Sequence[str]) -> str:
    """Cells for a message."""
    shown = [repr(name if len(name) <= 40 else name[:37] + "...") for name in names[:12]]
    return ", ".join(shown) + (", ..." if len(names) > 12 else "")


@dataclass(frozen=True)
class Role:
    """A column that a task needs.

    Attributes:
        name: "input", "pair" or "target". Its option is `--data.<name>_column`.
        usual: Names that the column often has, in groups. An earlier group wins over a later one.
        given: The name or position that the user gave.
        learned: The name that the column had in the training data.
        optional: Rows may do without it.
        classes: It holds class labels.
        general: The names that any task goes by count too, after `usual`.
        words: Any name with one of these words in it is this column, such as `text_en`.
        foreign: Names that show that a column is not this one, such as another language's.
        partners: Names of columns that seem to be part of this one, and what to do about them.
        holds: What a target's cell is: "text", a "set" of labels, or the "tags" of words.
        flags: For a set, the columns that the user gave as one for each label.
        flag: Its option, where that has another name.
        unanswerable: An empty list of targets says that the passage has no answer.
        inherited_position: The position that the user gave for the training file, where this is a later one.
        most_tokens: How much of it the model can see. A layout whose rows repeat a history need keep no more.
    """

    name: str
    usual: tuple[tuple[str, ...], ...] = ()
    given: str | int | None = None
    learned: str | None = None
    optional: bool = False
    classes: bool = False
    general: bool = True
    words: tuple[str, ...] = ()
    foreign: tuple[str, ...] = ()
    partners: tuple[tuple[str, ...], str] = ((), "")
    holds: Literal["text", "set", "tags"] = "text"
    flags: tuple[str | int, ...] = ()
    flag: str | None = None
    unanswerable: bool = False
    inherited_position: int | None = None
    most_tokens: int | None = None

    def for_later_file(self, inherited: Collection[str]) -> Self:
        """Take back a position that is among the `inherited` options. A name is as true of one file as of another."""
        if self.flag is None and f"{self.name}_column" in inherited and str(self.given).isdecimal():
            return replace(self, given=None, inherited_position=int(str(self.given)))
        return self

    @property
    def option(self) -> str:
        return self.flag or f"--data.{self.name}_column"

    def is_told(self, cell: str) -> bool:
        """Whether the user or the training data gave this name."""
        told = [normal_name(each) for each in (self.given, self.learned) if isinstance(each, str)]
        return normal_name(cell) in told and bool(normal_name(cell)) and not cell.strip().isdigit()

    def rank(self, cell: str) -> int | None:
        """How well a name fits: lower is better, and None is not at all."""
        name = normal_name(cell)
        words = re.split(r"[_.]", name)
        # In a longer name the word has to stand beside one that only columns are given.
        by_word = any(word in self.words for word in words) and (
            len(words) == 1 or (len(words) <= 3 and " " not in cell.strip()) or words[-1] in ("text", "sentence")
        )
        groups = (*self.usual, GENERAL_NAMES.get(self.name, ()) if self.general else ())
        fits = [self.is_told(cell), by_word, *(name in group for group in groups)]
        return fits.index(True) if any(fits) else None

    def answers_to(self, cell: str) -> bool:
        return self.rank(cell) is not None


def with_fields(roles: Sequence[Role], fields: Sequence[str]) -> list[Role]:
    """The roles, with one for each field of a template in place of the input. The first field keeps its name."""
    others = [Role(f"{{{name}}}", given=name, flag=TEMPLATE_OPTION) for name in fields[1:]]
    return [replace(roles[0], given=fields[0], learned=None, flag=TEMPLATE_OPTION), *others, *roles[1:]]
