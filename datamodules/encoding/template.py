"""Inputs that are built from fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

_PIECE = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")
_QUESTION = re.compile(r"question|query|qtext|instruction|^q$", re.IGNORECASE)


class Part(NamedTuple):
    """A stretch of an input. Its kind decides how it is cut when the input is too long.

    Fields are cut first, at their end, and with them a history, at its start. A question is cut only after those, and
    the template's own words last of all. A part that a template has filled has the `name` of its field.
    """

    text: str
    kind: Literal["field", "history", "question", "words"]
    name: str = ""


class Filled(str):
    """An input that knows its `parts`, and so where it may be cut."""

    parts: list[Part]

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Filled":
        """Join parts into one input. Even an empty history stays, since it marks a conversation."""
        kept = [part for part in parts if part.text or part.kind == "history"]
        text = cls("".join(part.text for part in kept))
        text.parts = kept
        return text

    @property
    def cells(self) -> dict[str, str]:
        """The text of each of its template's fields that is not empty, by name."""
        return {part.name: part.text for part in self.parts if part.name}

    def with_cells(self, cells: Mapping[str, str]) -> "Filled":
        """Return the same input with other texts in those fields."""
        return Filled.of(part._replace(text=cells[part.name]) if part.name else part for part in self.parts)

    def __radd__(self, prefix: str) -> "Filled":
        """Keep the parts when a prefix is put before the text."""
        return Filled.of([Part(prefix, "words"), *self.parts])


def _parse(text: str) -> list[Part]:
    """Split a template into its words and its fields, which have no text yet."""
    parts = []
    end = 0
    for match in _PIECE.finditer(text):
        if len(match[0]) == 1:
            raise ValueError(f"has a lone {match[0]}. Write {2 * match[0]} for a brace of its own")
        words = text[end : match.start()]
        field_name = match[1]
        if field_name:
            parts.append(Part(words, "words"))
            parts.append(Part("", "question" if _QUESTION.search(field_name) else "field", field_name))
        else:  # A doubled brace stands for one.
            parts.append(Part(words + match[0][0], "words"))
        end = match.end()
    parts.append(Part(text[end:], "words"))
    return parts


class Template:
    """Words with `{fields}`. Unlike in `str.format`, all between the braces is the name, dots and spaces too.

    Attributes:
        fields: The names of the fields, each once.
        words: All of the template that is not a field.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._parts = _parse(text)
        self.fields = list(dict.fromkeys(part.name for part in self._parts if part.name))
        self.words = "".join(part.text for part in self._parts if part.kind == "words")
        if not self.fields:
            raise ValueError('names no field. Give it columns in braces, such as "question: {question}"')

    def fill(self, cells: Mapping[str, str]) -> str:
        """Return the input for a row's cells. It is empty if all its fields are."""
        if not any(cells[name].strip() for name in self.fields):
            return ""
        return Filled.of(part._replace(text=cells[part.name]) if part.name else part for part in self._parts)

    def with_parts(self, text: str) -> str:
        """Return a text that this template has made, with its parts found again. Any other comes back as it is."""
        pattern = "".join(f"({re.escape(part.text)})" if part.kind == "words" else "(.*?)" for part in self._parts)
        match = re.fullmatch(pattern, text, re.DOTALL)
        if match is None:
            return text
        return Filled.of(part._replace(text=found) for found, part in zip(match.groups(), self._parts, strict=True))

    def fill_given(self, given: Any) -> str:
        """Return the input for what a caller has sent.

        That is an object with exactly the template's fields, each a text or a list of sentences. A template with one
        field also takes a bare text.
        """
        if isinstance(given, str) and len(self.fields) == 1:
            given = {self.fields[0]: given}
        return self.fill(read_fields(given, self.fields))


def read_fields(given: Any, fields: Sequence[str]) -> dict[str, str]:
    """Return the texts of an object that has exactly these fields, each a text or a list of sentences."""
    if not isinstance(given, Mapping) or given.keys() != set(fields):
        fault = f"has {ascii(list(given))[:100]}" if isinstance(given, Mapping) else "is no object"
        raise ValueError(f"{fault}, and this model takes the fields {', '.join(fields)}")
    cells = {}
    for name in fields:
        sentences = given[name] if isinstance(given[name], list) else [given[name]]
        if not all(isinstance(sentence, str) for sentence in sentences):
            raise ValueError(f"has a {name} that is not a string")
        cells[name] = " ".join(sentences)
    return cells
