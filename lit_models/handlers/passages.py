"""Takes an input apart into the user's own texts, and cuts a long one into passages that each fit the model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import regex

from datamodules.encoding.inputs import TextAndPair
from datamodules.encoding.sliding import equal_widths, window_ranges
from datamodules.encoding.template import Filled
from datamodules.encoding.text import TextEncoder
from datamodules.encoding.windows import in_pieces
from datamodules.encoding.words import LETTER
from lit_models.handlers.base import Handler, Work

ONLY_TEXT = ""
"""The name of the one field of an input that is neither a pair nor a template."""

_SPARE_TOKENS = 2
"""A passage is tokenised anew, and its first word may then take more tokens than it did after a space."""
_LONGEST_WORD = 30
_TWO_LETTERS = regex.compile(LETTER * 2)


def fields_of(text: str, pair: str | None) -> dict[str, str]:
    """Return the user's own texts in an input, by the names that a request has for them."""
    fields = text.cells if isinstance(text, Filled) else {}
    if not fields:
        fields = {ONLY_TEXT if pair is None else "text": text}
    return fields if pair is None else fields | {"text_pair": pair}


def with_fields(text: str, pair: str | None, fields: Mapping[str, str]) -> TextAndPair:
    """Return the same input with other texts in its fields."""
    if isinstance(text, Filled) and text.cells:
        changed: str = text.with_cells(fields)
    else:
        changed = fields[ONLY_TEXT if pair is None else "text"]
    return changed, None if pair is None else fields["text_pair"]


@dataclass
class Passage:
    """As much of each field as the model reads at once. `starts` says where each stretch begins in its field."""

    texts: dict[str, str]
    starts: dict[str, int]


def _token_spans(encoder: TextEncoder, has_offsets: bool, text: str, enough: float) -> Work[np.ndarray]:
    """Return where each token of a text begins and ends. It may stop once it has `enough` tokens."""
    parts = []
    start = 0
    count = 0
    for piece in in_pieces(text):
        if has_offsets:
            spans = np.array(encoder.pieces_with_spans(piece)[1], dtype=int).reshape(-1, 2)
        else:  # The tokens are taken to be equally long.
            edges = np.linspace(0, len(piece), len(encoder.pieces([piece])[0]) + 1, dtype=int)
            spans = np.column_stack([edges[:-1], edges[1:]])
        parts.append(start + spans)
        start += len(piece)
        count += len(spans)
        if count > enough:
            break
        yield
    return np.concatenate(parts)


def _between_words(text: str, positions: range) -> int:
    """Return the first of some positions that is not inside a word, if one is near, or else the first of all."""
    for position in positions[:_LONGEST_WORD]:
        if position == 0 or not _TWO_LETTERS.match(text, position - 1):
            return position
    return positions.start


def _characters(text: str, spans: np.ndarray, tokens: range) -> tuple[int, int]:
    """Return where some tokens begin and end in their text, without a part of a word at either end."""
    if len(tokens) == len(spans):
        return 0, len(text)
    if not tokens:
        return 0, 0
    start = int(spans[tokens[0], 0])
    end = int(spans[tokens[-1], 1])
    start = _between_words(text, range(start, end))
    return start, _between_words(text, range(end, start, -1))


def _kept_ranges(lengths: list[int], room: int, cuts_start: bool) -> list[range]:
    """Return the tokens of each field that truncation leaves."""
    kept = zip(lengths, equal_widths(lengths, room), strict=True)
    return [range(length - width, length) if cuts_start else range(width) for length, width in kept]


def passages_of(handler: Handler, text: str, pair: str | None, truncated: bool) -> Work[list[Passage]]:
    """Return a passage for each of the model's windows. Of an input that was `truncated`, it is the part that was read.

    The passages begin and end between words, and so within a few tokens of where the windows do.
    """
    fields = fields_of(text, pair)
    tokenizer = handler.tokenizer
    limit = handler.settings["max_input_length"]
    encoder = TextEncoder(tokenizer, limit, handler.settings.get("special_as_text", []))
    cuts_start = tokenizer.truncation_side == "left"
    enough = limit if truncated and not cuts_start else np.inf
    spans = {}
    for name, field in fields.items():
        spans[name] = yield from _token_spans(encoder, tokenizer.is_fast, field, enough)

    (without_fields,) = handler.encode([with_fields(text, pair, dict.fromkeys(fields, ""))])
    room = limit - len(without_fields.windows[0].ids)
    lengths = [len(field_spans) for field_spans in spans.values()]
    if sum(lengths) <= room:
        return [Passage(fields, dict.fromkeys(fields, 0))]

    room = max(room - _SPARE_TOKENS, len(fields))
    windows = [_kept_ranges(lengths, room, cuts_start)] if truncated else window_ranges(lengths, room)
    passages = []
    for ranges in windows:
        passage = Passage(texts={}, starts={})
        for (name, field), tokens in zip(fields.items(), ranges, strict=True):
            start, end = _characters(field, spans[name], tokens)
            passage.texts[name] = field[start:end]
            passage.starts[name] = start
        passages.append(passage)
        yield
    return passages
