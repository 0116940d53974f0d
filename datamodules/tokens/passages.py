"""Finds the window of a long passage that holds the answer. Only that one is trained to give it."""

from collections.abc import Callable

from datamodules.encoding.answers import comparable, words_of
from datamodules.encoding.inputs import EncodedInput
from datamodules.encoding.sliding import parts_of
from datamodules.encoding.windows import Window

Decode = Callable[[list[list[int]]], list[str]]
"""Returns the text of each list of ids."""


def _passages(windows: list[Window]) -> list[list[int]]:
    """Return each window without the tokens that begin or end all of them, such as those of the question."""
    rows = [window.ids for window in windows]
    if len(rows) == 1:
        return rows
    before = _shared_length(rows)
    after = _shared_length([ids[::-1] for ids in rows])
    return [ids[before : len(ids) - after] or ids for ids in rows]


def _shared_length(rows: list[list[int]]) -> int:
    for position, column in enumerate(zip(*rows, strict=False)):
        if len(set(column)) > 1:
            return position
    return 0


def answering_window(encoded: EncodedInput, answer_ids: list[int], decode: Decode) -> int | None:
    """Return the number of the window to train on, or None if no window holds the answer.

    Of several, it is the one that has the most words of the question. An empty answer says that the passage has none,
    which is true of every window. Both sides are compared as the tokenizer spells them.
    """
    answer, *passages = decode([answer_ids, *_passages(encoded.windows)])
    wanted = comparable(answer)
    question = " ".join(part.text for part in parts_of(encoded.text, prefix="") if part.kind == "question")
    question_words = set(words_of(question))
    shared_words = {}
    for number, passage in enumerate(map(comparable, passages)):
        if wanted in passage or (not wanted.strip() and answer.strip() in passages[number]):
            shared_words[number] = len(question_words.intersection(passage.split()))
    return max(shared_words, key=shared_words.__getitem__, default=None)
