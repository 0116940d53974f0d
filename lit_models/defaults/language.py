"""Tells whether an English model would do for some texts."""

from collections.abc import Iterator
from typing import Any

import chardet

_MIN_PASSAGE_CHARACTERS = 80
_MAX_PASSAGE_CHARACTERS = 1000
_MIN_ENGLISH_SHARE = 0.7
_MIN_ASCII_SHARE = 0.8
_MAX_UNKNOWN_SHARE = 0.03


def _passages(texts: list[str]) -> Iterator[str]:
    """Join short texts, since a few words do not show their language."""
    passage = ""
    for text in texts:
        passage += f"{text} "
        if len(passage) >= _MIN_PASSAGE_CHARACTERS:
            yield passage[:_MAX_PASSAGE_CHARACTERS]
            passage = ""


def _without_loanwords(passage: str) -> str:
    """Drop the words that are not ASCII, if they are few. For chardet, one "café" makes a passage French."""
    words = passage.split()
    ascii_words = [word for word in words if word.isascii()]
    return " ".join(ascii_words) if len(ascii_words) >= _MIN_ASCII_SHARE * len(words) else passage


def is_english(texts: list[str]) -> bool:
    """Return whether the texts are mostly English. Too little text to tell counts as English."""
    passages = map(_without_loanwords, _passages(texts))
    languages = [chardet.detect(passage.encode(errors="ignore"))["language"] for passage in passages]
    return languages.count("en") >= _MIN_ENGLISH_SHARE * len(languages)


def can_spell(tokenizer: Any, texts: list[str]) -> bool:
    """Return whether a tokenizer has tokens for nearly all of the texts."""
    beginnings = [text[:_MAX_PASSAGE_CHARACTERS] for text in texts]
    encoded = tokenizer(beginnings, add_special_tokens=False, verbose=False)["input_ids"]
    unknown = sum(ids.count(tokenizer.unk_token_id) for ids in encoded)
    return unknown <= _MAX_UNKNOWN_SHARE * sum(len(ids) for ids in encoded)
