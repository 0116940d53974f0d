"""Inputs that are built from fields. Training and every exported model share this file, so it stands alone."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

_PIECE = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")
_QUESTION = re.compile(r"question|query|qtext|instruction|^q$", re.IGNORECASE)


class Part(NamedTuple):
    """A stretch of an input. Fields are cut at their end and a history at its start; then a question; then words."""

    text: str
    kind: Literal["field", "history", "question", "words"]


class Filled(str):
    """An input that knows its `parts`, and so where it may be cut."""

    parts: list[Part]

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Filled":
        kept = [part for part in parts if part.text]
        text = cls("".join(part.text for part in kept))
        text.parts = kept
        return text

    def __radd__(self, prefix: str) -> "Filled":
        """`prefix + text` keeps the parts."""
        return Filled.of([Part(prefix, "words"), *self.parts])


class Template:
    """Words with `{fields}`. Unlike in `str.format`, all between the braces is the name, dots and spaces too.

    Attributes:
        fields: Their names, each once.
        words: All that is not a field.
    """

    def __init__(self, text: str) -> None:
        self.text, self._parts, end = text, list[Part](), 0
        for piece in _PIECE.finditer(text):
            if len(piece[0]) == 1:
                raise ValueError(f"has a lone {piece[0]}. Write {2 * piece[0]} for a brace of its own")
            self._parts.append(Part(text[end : piece.start()] + ("" if piece[1] else piece[0][0]), "words"))
            if piece[1]:
                self._parts.append(Part(piece[1], "question" if _QUESTION.search(piece[1]) else "field"))
            end = piece.end()
        self._parts.append(Part(text[end:], "words"))
        self.fields = list(dict.fromkeys(part.text for part in self._parts if part.kind != "words"))
        self.words = "".join(part.text for part in self._parts if part.kind == "words")
        if not self.fields:
            raise ValueError('names no field. Give it columns in braces, such as "question: {question}"')

    def fill(self, cells: Mapping[str, str]) -> str:
        """The input, which is empty if all its fields are."""
        if not any(cells[name].strip() for name in self.fields):
            return ""
        return Filled.of(part if part.kind == "words" else Part(cells[part.text], part.kind) for part in self._parts)

    def fill_given(self, given: Any) -> str:
        """The same for what a caller sends: just these fields, each a text or its sentences. One field may be bare."""
        if isinstance(given, str) and len(self.fields) == 1:
            given = {self.fields[0]: given}
        if not isinstance(given, Mapping) or given.keys() != set(self.fields):
            has = f"has {ascii(list(given))[:100]}" if isinstance(given, Mapping) else "is no object"
            raise ValueError(f"{has}, and this model takes the fields {', '.join(self.fields)}")
        lists = {name: value if isinstance(value, list) else [value] for name, value in given.items()}
        for name, sentences in lists.items():
            if not all(isinstance(each, str) for each in sentences):
                raise ValueError(f"has a {name} that is not a string")
        return self.fill({name: " ".join(sentences) for name, sentences in lists.items()})
