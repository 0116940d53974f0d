"""Encodes a model's inputs, for training, `predict` and every endpoint."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from datamodules.encoding.text import TextEncoder
from datamodules.encoding.window_kinds import WINDOW_KINDS
from datamodules.encoding.windows import Window, Windowing
from datamodules.encoding.words import WordEncoder, WordSplitting

TextAndPair = tuple[str, str | None]
"""A text, with its second text or None."""


@dataclass
class EncodedInput:
    """One input, as one or more windows of tokens.

    Attributes:
        truncated: Whether some of the text is in no window.
        word_spans: For a tagger, where each word of the text begins and ends.
        length: The tokens that the whole input would have as one sequence, as far as they were counted.
        is_long: Whether it was too long for one window, and has been cut into its own.
        spelled: Whether the text spells a special token.
    """

    text: str
    pair: str | None
    windows: list[Window]
    truncated: bool = False
    word_spans: list[tuple[int, int]] | None = None
    length: int = 0
    is_long: bool = False
    spelled: bool = False


def encode_texts(
    tokenizer: Any,
    texts: Sequence[TextAndPair],
    limit: int,
    prefix: str,
    as_text: Collection[int],
    windowing: Windowing | None = None,
    count_all: bool = False,
) -> list[EncodedInput]:
    """Encode texts or pairs. One that fits `limit` is one window, with the tokens that the tokenizer gives it.

    Args:
        tokenizer: Any of `transformers`.
        texts: The inputs.
        limit: The most tokens of a window.
        prefix: The text before each input, and so in each window.
        as_text: Special tokens that are ordinary text where a text spells them.
        windowing: How a longer input is cut into windows. With None it is truncated.
        count_all: Whether to count the tokens that truncation drops.
    """
    if not texts:
        return []
    encoder = TextEncoder(tokenizer, limit, as_text)
    are_pairs = any(pair is not None for _, pair in texts)
    pairs = [pair or "" for _, pair in texts] if are_pairs else None
    kind = WINDOW_KINDS[windowing]
    is_windowed = [kind.can_cut(text) for text, _ in texts]
    # The windows count their own tokens, so a book need not be tokenised twice.
    encodings = encoder([prefix + text for text, _ in texts], pairs, count_all=count_all and not all(is_windowed))
    inputs = []
    for number, ((text, pair), encoding) in enumerate(zip(texts, encodings, strict=True)):
        slid = None
        if encoding.truncated and is_windowed[number]:
            slid = kind.cut(encoder, text, pairs[number] if pairs else None, prefix)
        if slid is None:
            window = Window(encoding.ids, types=encoding.types)
            encoded = EncodedInput(text, pair, [window], truncated=encoding.truncated, length=encoding.length)
        else:
            encoded = EncodedInput(text, pair, slid.windows, length=slid.length, is_long=True)
        encoded.spelled = encoding.spelled
        inputs.append(encoded)
    return inputs


def encode_words(
    tokenizer: Any, texts: Sequence[str], limit: int, as_text: Collection[int], splitting: WordSplitting
) -> list[EncodedInput]:
    """Split each text into words, and encode them as overlapping windows. Nothing is cut."""
    spans = [splitting.split(text) for text in texts]
    words = [[text[start:end] for start, end in text_spans] for text, text_spans in zip(texts, spans, strict=True)]
    windows = WordEncoder(tokenizer, limit, as_text)(words)
    return [
        EncodedInput(text, None, text_windows, word_spans=text_spans)
        for text, text_windows, text_spans in zip(texts, windows, spans, strict=True)
    ]
