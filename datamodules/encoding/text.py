"""Texts to token ids, cut to a limit. Training and every exported model share this file.

The tokenizer only splits each text. Its own truncation makes every overflowing window, for a pair all
combinations of them, and it takes text such as `</s>` for its own marks.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from datamodules.encoding.template import Filled

_CHARACTERS_A_TOKEN = 16
_MOST_COUNTED_CHARACTERS = 500_000
_OWN_MARK = re.compile(r"▁?<extra_id_\d+>|[a-z]{2,3}_[A-Z]\w{1,3}|</?s>|<pad>|<unk>|<mask>")


def markup_ids(tokenizer: Any) -> set[int]:
    """The tokenizer's own special tokens. Those that a user added, in this run or an earlier one, are not."""
    named = {token for token in tokenizer.special_tokens_map.values() if isinstance(token, str)}
    marks = {
        index
        for index, token in tokenizer.added_tokens_decoder.items()
        if token.special and (_OWN_MARK.fullmatch(token.content) or token.content in named)
    }
    return marks | set(getattr(tokenizer, "lang_code_to_id", {}).values())


def spelled_out(ids: list[int], reserved: Collection[int], tokenizer: Any) -> list[int]:
    """Replace reserved ids by the pieces of their text.

    `split_special_tokens` does not do this: T5's special tokens are also pieces of its vocabulary.
    """

    def pieces(token_id: int) -> list[int]:
        text = tokenizer.convert_ids_to_tokens(token_id).lstrip("▁")
        halves = tokenizer([text[:1], text[1:]], add_special_tokens=False)["input_ids"]
        return [piece for half in halves for piece in half if piece not in reserved]

    spellings = {token_id: pieces(token_id) for token_id in set(ids).intersection(reserved)}
    return [piece for token_id in ids for piece in spellings.get(token_id, (token_id,))]


@dataclass
class Encoding:
    """One example's tokens.

    Attributes:
        ids: With the tokenizer's marks around them.
        types: The side that each belongs to, where the model is told so.
        length: Before the cut. Without `count_all` it says only whether there was one.
        spelled: Whether the text spells a special token.
    """

    ids: list[int]
    types: list[int] | None
    length: int
    spelled: bool

    @property
    def truncated(self) -> bool:
        return self.length > len(self.ids)


class TextEncoder:
    """Gives the tokens of `tokenizer(text, pair, truncation=True, max_length=limit)`, but cuts a `Filled` by its parts.

    Args:
        tokenizer: Any of `transformers`.
        limit: The most tokens, marks included.
        as_text: Special tokens that are ordinary text where a text spells them.
        targets: Whether the texts are a decoder's, which may have other marks.
    """

    def __init__(self, tokenizer: Any, limit: int, as_text: Collection[int] = (), targets: bool = False) -> None:
        self._tokenizer, self._limit, self._as_text = tokenizer, limit, set(as_text)
        self._argument = "text_target" if targets else "text"

    def _split(self, texts: Sequence[str]) -> list[list[int]]:
        options = {"add_special_tokens": False, "return_attention_mask": False, "return_token_type_ids": False}
        return self._tokenizer(**{self._argument: list(texts)}, verbose=False, **options)["input_ids"]

    def _template(self, sides: int) -> tuple[list[list[int]], list[list[int]] | None]:
        """The marks before, between and after the sides; and the types of marks and sides in turn."""
        probes = ["a", "b"][:sides]
        whole = self._tokenizer(**dict(zip((self._argument, "text_pair"), probes, strict=False)))
        ids, edges = whole["input_ids"], [0]
        for probe in self._split(probes):
            start = next(at for at in range(edges[-1], len(ids)) if ids[at : at + len(probe)] == probe)
            edges += [start, start + len(probe)]
        parts = [slice(start, end) for start, end in zip(edges, [*edges[1:], len(ids)], strict=True)]
        marks, types, end_id = (
            [ids[part] for part in parts[::2]],
            whole.get("token_type_ids"),
            self._tokenizer.eos_token_id,
        )
        if self._argument == "text_target" and not marks[-1] and end_id is not None:
            return [marks[0], [end_id]], None  # Gemma's tokenizer ends no text, and a decoder has to learn to stop.
        return marks, types and [types[part] for part in parts]

    def _enough_of(self, text: str, from_end: bool) -> str:
        """Return the end of a long text that is kept: more tokens than the limit, or all of it."""
        size = _CHARACTERS_A_TOKEN * self._limit
        while 2 * size < len(text):
            # A cut at a space changes no token. Where none is near, as in Chinese, it changes only the nearest ones.
            if from_end:
                at = text.rfind(" ", len(text) - 2 * size, len(text) - size)
                kept = text[at:] if at >= 0 else text[-2 * size :]
            else:
                at = text.find(" ", size, 2 * size)
                kept = text[:at] if at >= 0 else text[: 2 * size]
            if len(self._split([kept])[0]) > self._limit + 8:  # The tokens next to the cut may differ.
                return kept
            size = 4 * len(kept)
        return text

    def _split_heads(self, texts: Sequence[str]) -> list[list[int]]:
        return self._split([self._enough_of(text, self._tokenizer.truncation_side == "left") for text in texts])

    def edges(self, text: str, offsets: Sequence[int]) -> tuple[list[int], list[tuple[int, bool]]]:
        """A text's tokens; and for each offset, how many lie before it, and whether the next one reaches across.

        Not every tokenizer gives offsets, so each is found from the tokens of the text up to it.
        """
        ids, *heads = self.pieces([text, *(text[:offset] for offset in offsets)])
        shared = [
            next((at for at, (a, b) in enumerate(zip(head, ids, strict=False)) if a != b), len(head)) for head in heads
        ]
        return ids, [(min(count, len(ids)), count < len(head)) for count, head in zip(shared, heads, strict=True)]

    def _cut_parts(self, text: Filled, room: int) -> list[int]:
        """Shorten the longest field, until it is no longer the longest. Others go only when all fields have."""
        kinds = [part.kind for part in text.parts]
        texts = [self._enough_of(part.text, part.kind == "history") for part in text.parts]
        ids, found = self.edges("".join(texts), list(accumulate(map(len, texts[:-1]))))
        spans = list(pairwise(accumulate([0, *(count for count, _ in found), len(ids)], max)))
        sizes = [min(end - start, room) for start, end in spans]
        for turn in (("field", "history"), ("question",), ("words",)):
            places = [at for at, kind in enumerate(kinds) if kind in turn][::-1]
            for _ in range(min(sum(sizes) - room, sum(sizes[at] for at in places))):
                sizes[max(places, key=sizes.__getitem__)] -= 1
        return [
            index
            for (start, end), size, kind in zip(spans, sizes, kinds, strict=True)
            for index in (ids[end - size : end] if kind == "history" else ids[start : start + size])
        ]

    def _kept(self, lengths: list[int], room: int) -> list[int]:
        """How many tokens of each side stay. The longer is cut first, and of an odd room it has the spare one."""
        if len(lengths) == 1 or sum(lengths) <= room:
            return [min(length, room) for length in lengths]
        first, second = lengths
        if 2 * min(lengths) <= room:
            return [first, room - first] if first < second else [room - second, second]
        first_has_spare = first > second or not self._tokenizer.is_fast
        return [(room + first_has_spare) // 2, (room + 1 - first_has_spare) // 2]

    def _for_spare_token(self, first: str, second: str, heads: list[list[int]]) -> list[list[int]]:
        """Tokenise enough of two long sides to tell which has more tokens, and so the spare one of an odd room."""
        if len(first) + len(second) <= _MOST_COUNTED_CHARACTERS:
            return [self._as_words(ids) for ids in self._split([first, second])]
        # Counting would hold up a server for seconds, so the side with more characters is taken to be the longer.
        sizes = [self._limit + 1, self._limit] if len(first) > len(second) else [self._limit, self._limit + 1]
        from_end = self._tokenizer.truncation_side == "left"
        return [ids[-size:] if from_end else ids[:size] for ids, size in zip(heads, sizes, strict=True)]

    def _as_words(self, ids: list[int]) -> list[int]:
        return ids if self._as_text.isdisjoint(ids) else spelled_out(ids, self._as_text, self._tokenizer)

    def marks(self) -> tuple[list[int], list[int]]:
        """The tokens before and after a single text."""
        before, after = self._template(1)[0]
        return before, after

    def pieces(self, texts: Sequence[str]) -> list[list[int]]:
        """All tokens of each text, without marks."""
        return [self._as_words(ids) for ids in self._split(texts)] if texts else []

    def __call__(
        self, texts: Sequence[str], pairs: Sequence[str] | None = None, count_all: bool = True
    ) -> list[Encoding]:
        """Encode. Without `count_all`, of a long text little more is tokenised than is kept."""
        columns = [texts] if pairs is None else [texts, pairs]
        marks, types = self._template(len(columns))
        room, encodings = max(0, self._limit - sum(map(len, marks))), []
        for row, split in enumerate(zip(*map(self._split if count_all else self._split_heads, columns), strict=True)):
            sides = [self._as_words(ids) for ids in split]
            if not count_all and pairs is not None and room % 2 and min(map(len, sides)) > self._limit:
                sides = self._for_spare_token(texts[row], pairs[row], sides)
            lengths, from_end = list(map(len, sides)), self._tokenizer.truncation_side == "left"
            ids, kinds = list(marks[0]), list(types[0]) if types else None
            for at, (side, kept) in enumerate(zip(sides, self._kept(lengths, room), strict=True)):
                if kept < len(side) and isinstance(text := columns[at][row], Filled):
                    side = self._cut_parts(text, kept)
                    kept = len(side)
                ids += (side[len(side) - kept :] if from_end else side[:kept]) + marks[at + 1]
                if types and kinds is not None:
                    kinds += types[2 * at + 1][:1] * kept + types[2 * at + 2]
            encodings.append(Encoding(ids, kinds, sum(lengths) + sum(map(len, marks)), sides != list(split)))
        return encodings
