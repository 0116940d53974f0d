"""Tells whether a text holds an answer."""

import unicodedata

import regex

from datamodules.encoding.words import LETTER

_WORD = regex.compile(rf"{LETTER}+|\w")


def words_of(text: str) -> list[str]:
    """Return the words of a text, without case and punctuation. In a script without spaces, each character is one."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def comparable(text: str) -> str:
    """Return a form of a text that is `in` that of another if the other has all its words in a row."""
    return f" {' '.join(words_of(text))} "
