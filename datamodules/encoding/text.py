"""Texts to token ids, cut to a limit.

The tokenizer only splits each text, and this file adds the special tokens and cuts. The tokenizer's own truncation
makes every overflowing window, for a pair all combinations of them, and it takes text such as `</s>` for the token.
"""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from datamodules.encoding.special_tokens import spelled_out
from datamodules.encoding.template import Filled

_CHARACTERS_A_TOKEN = 16
_MAX_COUNTED_CHARACTERS = 500_000
_CUTTING_ORDER = (("field", "history"), ("question",), ("words",))


def _common_prefix_length(first: list[int], second: list[int]) -> int:
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return position
    return min(len(first), len(second))


def _find(ids: list[int], wanted: list[int], start: int) -> int:
    """Return the first position from `start` on at which `wanted` stands in `ids`."""
    return next(position for position in range(start, len(ids)) if ids[position : position + len(wanted)] == wanted)


@dataclass
class Encoding:
    """One example's tokens.

    Attributes:
        ids: The tokens, with the tokenizer's special tokens around them.
        types: The side that each token belongs to, where the model is told so.
        length: The length before the cut. Without `count_all` it says only whether there was a cut.
        spelled: Whether the text spells a special token.
    """

    ids: list[int]
    types: list[int] | None
    length: int
    spelled: bool

    @property
    def truncated(self) -> bool:
        return self.length > len(self.ids)


@dataclass
class Frame:
    """The special tokens that a tokenizer puts around one text, or around a pair.

    Attributes:
        tokens: The tokens before the first side, between the sides, and after the last.
        token_types: The type ids of each of those runs. It is None if the tokenizer gives no types.
        side_types: The type id of each side's own tokens.
    """

    tokens: list[list[int]]
    token_types: list[list[int]] | None = None
    side_types: list[int] = field(default_factory=list)

    @property
    def length(self) -> int:
        return sum(map(len, self.tokens))

    def around(self, sides: list[list[int]]) -> tuple[list[int], list[int] | None]:
        """Return the ids of a whole input, and their types."""
        ids = list(self.tokens[0])
        for side, following in zip(sides, self.tokens[1:], strict=True):
            ids += side + following
        if self.token_types is None:
            return ids, None
        types = list(self.token_types[0])
        for side, side_type, following in zip(sides, self.side_types, self.token_types[1:], strict=True):
            types += [side_type] * len(side) + following
        return ids, types


class TextEncoder:
    """Gives the tokens of `tokenizer(text, pair, truncation=True, max_length=limit)`, but cuts a `Filled` by its parts.

    Args:
        tokenizer: Any of `transformers`.
        limit: The most tokens, special ones included.
        as_text: Special tokens that are ordinary text where a text spells them.
        targets: Whether the texts are a decoder's, which may have other special tokens.
    """

    def __init__(self, tokenizer: Any, limit: int, as_text: Collection[int] = (), targets: bool = False) -> None:
        self._tokenizer = tokenizer
        self.limit = limit
        self._as_text = set(as_text)
        self._argument = "text_target" if targets else "text"
        self._cuts_start = tokenizer.truncation_side == "left"
        self._frames: dict[int, Frame] = {}

    def __call__(
        self, texts: Sequence[str], pairs: Sequence[str] | None = None, count_all: bool = True
    ) -> list[Encoding]:
        """Encode texts, or pairs. Without `count_all`, little more of a long text is tokenised than is kept."""
        columns = [texts] if pairs is None else [texts, pairs]
        frame = self.frame(len(columns))
        room = max(0, self.limit - frame.length)
        tokenise = self._tokenise if count_all else self._tokenise_enough
        tokenised = [tokenise(column) for column in columns]
        has_spare_token = not count_all and pairs is not None and room % 2 == 1
        encodings = []
        for row, raw_sides in zip(zip(*columns, strict=True), zip(*tokenised, strict=True), strict=True):
            sides = [self._spell_reserved(ids) for ids in raw_sides]
            if has_spare_token and min(map(len, sides)) > self.limit:
                sides = self._compare_long_sides(row[0], row[1], sides)
            length = sum(map(len, sides))
            kept = sides if length <= room else self._cut(row, sides, room)
            ids, types = frame.around(kept)
            encodings.append(Encoding(ids, types, length + frame.length, spelled=sides != list(raw_sides)))
        return encodings

    def with_limit(self, limit: int) -> "TextEncoder":
        """Return the same encoder with another limit."""
        encoder = copy.copy(self)
        encoder.limit = limit
        return encoder

    def frame(self, side_count: int) -> Frame:
        """Return the special tokens around one text, or around two."""
        if side_count not in self._frames:
            self._frames[side_count] = self._find_frame(side_count)
        return self._frames[side_count]

    def marks(self) -> tuple[list[int], list[int]]:
        """Return the special tokens before and after a single text."""
        before, after = self.frame(1).tokens
        return before, after

    def pieces(self, texts: Sequence[str]) -> list[list[int]]:
        """Return all tokens of each text, without special tokens around them."""
        if not texts:
            return []
        return [self._spell_reserved(ids) for ids in self._tokenise(texts)]

    def pieces_with_spans(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Return the `pieces` of a text, and the characters at which each begins and ends. It needs offsets."""
        encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        if self._as_text.isdisjoint(encoded["input_ids"]):
            return encoded["input_ids"], encoded["offset_mapping"]
        spellings = {token_id: self._spell_reserved([token_id]) for token_id in set(encoded["input_ids"])}
        ids = []
        spans = []
        for token_id, span in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
            ids += spellings[token_id]
            spans += [span] * len(spellings[token_id])
        return ids, spans

    def edges(self, text: str, offsets: Sequence[int]) -> tuple[list[int], list[tuple[int, bool]]]:
        """Return a text's tokens, and where among them each character offset lies.

        An offset gets the number of tokens before it, and whether the next token reaches across it. Not every
        tokenizer gives offsets, so each is found from the tokens of the text up to it.
        """
        ids, *beginnings = self.pieces([text, *(text[:offset] for offset in offsets)])
        edges = []
        for beginning in beginnings:
            count = _common_prefix_length(beginning, ids)
            is_inside_token = count < min(len(beginning), len(ids))
            edges.append((count, is_inside_token))
        return ids, edges

    def _tokenise(self, texts: Sequence[str]) -> list[list[int]]:
        backend = getattr(self._tokenizer, "backend_tokenizer", None)
        # transformers would also work out offsets, and convert each text's result in Python. Only its own call clears
        # the truncation and the padding that an earlier one has left in the backend.
        if backend is not None and backend.truncation is None and backend.padding is None:
            return [encoding.ids for encoding in backend.encode_batch_fast(list(texts), add_special_tokens=False)]
        return self._tokenizer(
            **{self._argument: list(texts)},
            add_special_tokens=False,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )["input_ids"]

    def _tokenise_enough(self, texts: Sequence[str]) -> list[list[int]]:
        return self._tokenise([self._enough_of(text, self._cuts_start) for text in texts])

    def _spell_reserved(self, ids: list[int]) -> list[int]:
        if self._as_text.isdisjoint(ids):
            return ids
        return spelled_out(ids, self._as_text, self._tokenizer)

    def _find_frame(self, side_count: int) -> Frame:
        """Find the special tokens, by letting the tokenizer encode a short text for each side."""
        probes = ["a", "b"][:side_count]
        arguments = dict(zip((self._argument, "text_pair"), probes, strict=False))
        encoded = self._tokenizer(**arguments)
        ids = encoded["input_ids"]
        runs = []
        side_starts = []
        end = 0
        for probe in self._tokenise(probes):
            start = _find(ids, probe, end)
            runs.append(slice(end, start))
            side_starts.append(start)
            end = start + len(probe)
        runs.append(slice(end, len(ids)))
        tokens = [ids[run] for run in runs]

        end_id = self._tokenizer.eos_token_id
        if self._argument == "text_target" and not tokens[-1] and end_id is not None:
            return Frame([tokens[0], [end_id]])  # Gemma's tokenizer ends no text, and a decoder has to learn to stop.
        types = encoded.get("token_type_ids")
        if not types:
            return Frame(tokens)
        return Frame(tokens, [types[run] for run in runs], [types[start] for start in side_starts])

    def _enough_of(self, text: str, from_end: bool) -> str:
        """Return the end of a long text that is kept: more tokens than the limit, or all of it."""
        size = _CHARACTERS_A_TOKEN * self.limit
        while 2 * size < len(text):
            # A cut at a space changes no token. Where none is near, as in Chinese, it changes only the nearest ones.
            if from_end:
                space = text.rfind(" ", len(text) - 2 * size, len(text) - size)
                kept = text[space:] if space >= 0 else text[-2 * size :]
            else:
                space = text.find(" ", size, 2 * size)
                kept = text[:space] if space >= 0 else text[: 2 * size]
            if len(self._tokenise([kept])[0]) > self.limit + 8:  # The tokens next to the cut may differ.
                return kept
            size = 4 * len(kept)
        return text

    def _cut(self, texts: Sequence[str], sides: list[list[int]], room: int) -> list[list[int]]:
        """Shorten the sides of an input that is too long, so that together they have `room` tokens."""
        lengths = self._kept_lengths([len(side) for side in sides], room)
        kept = []
        for text, side, length in zip(texts, sides, lengths, strict=True):
            if length < len(side) and isinstance(text, Filled):
                kept.append(self._cut_parts(text, length))
            else:
                kept.append(self._shortened(side, length))
        return kept

    def _shortened(self, ids: list[int], length: int) -> list[int]:
        return ids[max(0, len(ids) - length) :] if self._cuts_start else ids[:length]

    def _kept_lengths(self, lengths: list[int], room: int) -> list[int]:
        """Return how many tokens of each side stay. The longer side is cut first, as the tokenizer does it."""
        if len(lengths) == 1:
            return [room]
        first, second = lengths
        if 2 * min(lengths) <= room:
            return [first, room - first] if first < second else [room - second, second]
        smaller_half = room // 2
        larger_half = room - smaller_half
        if first > second or not self._tokenizer.is_fast:
            return [larger_half, smaller_half]
        return [smaller_half, larger_half]

    def _cut_parts(self, text: Filled, room: int) -> list[int]:
        """Shorten the longest field until it is no longer the longest. Other parts go only when all fields have."""
        kinds = [part.kind for part in text.parts]
        texts = [self._enough_of(part.text, from_end=part.kind == "history") for part in text.parts]
        offsets = list(accumulate(map(len, texts[:-1])))
        ids, edges = self.edges("".join(texts), offsets)
        boundaries = [0, *(count for count, _ in edges), len(ids)]
        spans = list(pairwise(accumulate(boundaries, max)))
        sizes = [min(end - start, room) for start, end in spans]

        for kinds_to_cut in _CUTTING_ORDER:
            parts = [index for index, kind in enumerate(kinds) if kind in kinds_to_cut]
            parts.reverse()  # If parts are equally long, the later one is cut.
            excess = sum(sizes) - room
            available = sum(sizes[index] for index in parts)
            for _ in range(min(excess, available)):
                longest = max(parts, key=sizes.__getitem__)
                sizes[longest] -= 1

        kept = []
        for (start, end), size, kind in zip(spans, sizes, kinds, strict=True):
            kept += ids[end - size : end] if kind == "history" else ids[start : start + size]
        return kept

    def _compare_long_sides(self, first: str, second: str, sides: list[list[int]]) -> list[list[int]]:
        """Tokenise enough of two long sides to tell which has more tokens, and so gets the spare one of an odd room."""
        if len(first) + len(second) <= _MAX_COUNTED_CHARACTERS:
            return self.pieces([first, second])
        # Counting would hold up a server for seconds, so the side with more characters is taken to be the longer.
        lengths = [self.limit + 1, self.limit] if len(first) > len(second) else [self.limit, self.limit + 1]
        return [self._shortened(ids, length) for ids, length in zip(sides, lengths, strict=True)]
