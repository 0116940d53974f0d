"""Describes the columns that a task needs, and the names that they go by."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

GENERAL_NAMES = {
    "input": ("input", "inputs", "input_text", "text", "sentence", "source", "source_text", "src", "prompt"),
    "target": ("target", "targets", "target_text", "tgt", "output", "response", "completion", "label"),
}
DOCUMENT_NAMES = (("text",), ("input_ids",), ("content", "document", "body", "article", "sentence"))
"""The usual names of a column of running text, in groups as in `Role.usual`."""
TEMPLATE_OPTION = "--data.input_template"
_ID_NAME = re.compile(r"|#|no|nr|idx|index|key|row|unnamed:?_0|__index_level_0__|(\w+_|[a-z]|g?uu?)?id")
_CAMEL_CASE_ID = re.compile(r"[a-z]I[dD]$")
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def normal_name(name: str) -> str:
    """Return the form in which names are compared: ` Input Text: ` and `input-text` both become `input_text`."""
    name = name.replace("\ufeff", "").strip().casefold()
    name = re.sub(r"[\s-]+", "_", name)
    return name.rstrip("?.:")


def is_id_name(name: str) -> bool:
    """Return whether a column's name marks it as an id."""
    return bool(_ID_NAME.fullmatch(normal_name(name)) or _CAMEL_CASE_ID.search(name.strip()))


def repeats(values: Sequence[str]) -> bool:
    """Return whether a column holds a few values many times over, as labels do."""
    return len(values) >= 4 and len(set(values)) <= len(values) / 2


def listed(names: Sequence[str]) -> str:
    """Join names or cells for a message. Only the first few are shown, and long ones are shortened."""
    shown = []
    for name in names[:12]:
        short_name = name if len(name) <= 40 else name[:37] + "..."
        shown.append(repr(short_name))
    if len(names) > 12:
        shown.append("...")
    return ", ".join(shown)


@dataclass(frozen=True)
class Role:
    """A column that a task needs.

    Attributes:
        name: "input", "pair", "start" or "target". Its option is `--data.<name>_column`.
        usual: Names that the column often has, in groups. An earlier group wins over a later one.
        given: The name or position that the user gave.
        learned: The name that the column had in the training data.
        optional: Rows may do without it.
        classes: It holds class labels.
        general: The names that any task goes by count too, after `usual`.
        words: Any name with one of these words in it is this column, such as `text_en`.
        foreign: Names that show that a column is not this one, such as another language's.
        partners: Names of columns that seem to be part of this one, and the advice to give if one is not read.
        second_text: What the input does with a partner, where the user has not chosen the input's column. It takes it
            for its "pair", or for its "passage"; or it has reading "stop".
        lists: Whether a list of texts holds "several" targets, or the sentences of one to "join". None infers it.
        holds: What a target's cell is: "text", a "set" of labels, the "tags" of words, or "answers" in a passage.
        flags: For a set, the columns that the user gave as one for each label.
        flag: Its command-line option, where that is not `--data.<name>_column`.
        unanswerable: An empty list of targets says that the passage has no answer.
        inherited_position: The position that the user gave for the training file, where this is a later one.
        most_tokens: How many of its tokens the model sees. A layout whose rows repeat a history need keep no more.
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
    second_text: Literal["pair", "passage", "stop"] | None = None
    lists: Literal["several", "join"] | None = "several"
    holds: Literal["text", "set", "tags", "answers"] = "text"
    flags: tuple[str | int, ...] = ()
    flag: str | None = None
    unanswerable: bool = False
    inherited_position: int | None = None
    most_tokens: int | None = None

    def for_later_file(self, inherited: Collection[str]) -> Self:
        """Return the role for a file other than the training file, from which the `inherited` options come.

        An inherited position becomes a mere hint. An inherited name stays, since it is as true of one file as of
        another.
        """
        is_inherited = self.flag is None and f"{self.name}_column" in inherited
        given = str(self.given)
        if is_inherited and given.isdecimal():
            return replace(self, given=None, inherited_position=int(given))
        return self

    @property
    def option(self) -> str:
        """The command-line option that chooses this column."""
        return self.flag or f"--data.{self.name}_column"

    def is_told(self, column_name: str) -> bool:
        """Return whether the user or the training data gave this name for the column."""
        name = normal_name(column_name)
        if not name or column_name.strip().isdigit():
            return False
        return any(isinstance(told, str) and normal_name(told) == name for told in (self.given, self.learned))

    def rank(self, column_name: str) -> int | None:
        """Return how well a column's name fits the role: lower is better, and None is not at all."""
        if self.is_told(column_name):
            return 0
        if self._fits_by_word(column_name):
            return 1
        groups = list(self.usual)
        if self.general:
            groups.append(GENERAL_NAMES.get(self.name, ()))
        name = normal_name(column_name)
        for rank, group in enumerate(groups, start=2):
            if name in group:
                return rank
        return None

    def answers_to(self, column_name: str) -> bool:
        """Return whether a column of this name may have the role."""
        return self.rank(column_name) is not None

    def answers_to_any(self, column_names: Iterable[str]) -> bool:
        return any(self.answers_to(name) for name in column_names)

    def _fits_by_word(self, column_name: str) -> bool:
        """Return whether the name has one of `words` in it, and looks like a column's name rather than a phrase."""
        words = re.split(r"[_.]", normal_name(column_name))
        if not any(word in self.words for word in words):
            return False
        if len(words) == 1 or words[-1] in ("text", "sentence"):
            return True
        return len(words) <= 3 and " " not in column_name.strip()


def needs_one_column(roles: Sequence[Role]) -> bool:
    """Return whether a task can do with its input alone, as in pretraining or predicting."""
    return sum(not role.optional for role in roles) == 1


def with_fields(roles: Sequence[Role], fields: Sequence[str]) -> list[Role]:
    """Replace the input's role by one for each field of a template. That of the first field is still named "input"."""
    first_field = replace(roles[0], given=fields[0], learned=None, flag=TEMPLATE_OPTION)
    other_fields = [Role("{" + field + "}", given=field, flag=TEMPLATE_OPTION) for field in fields[1:]]
    return [first_field, *other_fields, *roles[1:]]
