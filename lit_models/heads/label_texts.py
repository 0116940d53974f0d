"""Turns the names of labels into texts. Where rows are few, a name such as `card_arrival` is one more good example."""

from collections import Counter
from collections.abc import Sequence

import regex

_WORD = regex.compile(r"\p{Lu}?\p{Ll}[\p{Ll}\p{M}]*|\p{Lu}+(?!\p{Ll})|[\p{Lo}\p{M}]+")
_SPELLED_OUT = regex.compile(r"\p{L}\p{Ll}{2}|\p{Lu}{4}|\p{Lo}")
_NO_MEANING = {"yes", "true", "false", "other", "others", "none", "misc", "unknown"}


def label_texts(names: Sequence[str]) -> dict[int, str]:
    """Return the words of each name that carries meaning, by its id.

    Numbers and short codes carry none. Nor do names that differ only by a number, such as `class_1` and `class_2`.
    """
    texts = [" ".join(_WORD.findall(name)).lower() for name in names]
    counts = Counter(texts)
    return {
        label_id: text
        for label_id, (name, text) in enumerate(zip(names, texts, strict=True))
        if _SPELLED_OUT.search(name) and counts[text] == 1 and text not in _NO_MEANING
    }
