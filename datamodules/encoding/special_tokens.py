"""Finds a tokenizer's special tokens, and spells them out where a text means them as text."""

import re
from collections.abc import Collection
from typing import Any

_BUILT_IN_TOKEN = re.compile(r"▁?<extra_id_\d+>|[a-z]{2,3}_[A-Z]\w{1,3}|</?s>|<pad>|<unk>|<mask>")


def markup_ids(tokenizer: Any) -> set[int]:
    """Return the ids of the tokenizer's built-in special tokens, without those that a user has added in any run."""
    named = {token for token in tokenizer.special_tokens_map.values() if isinstance(token, str)}
    ids = set(getattr(tokenizer, "lang_code_to_id", {}).values())
    for token_id, token in tokenizer.added_tokens_decoder.items():
        if token.special and (_BUILT_IN_TOKEN.fullmatch(token.content) or token.content in named):
            ids.add(token_id)
    return ids


def sentinel_ids(tokenizer: Any) -> list[int]:
    """Return the ids of `<extra_id_0>`, `<extra_id_1>` and so on.

    They are found by name. Counting back from the end of the vocabulary goes wrong once tokens
    are added, and for ByT5, whose sentinels count upwards.
    """
    vocabulary = tokenizer.get_vocab()
    ids: list[int] = []
    while True:
        name = f"<extra_id_{len(ids)}>"
        # mT5 has them as SentencePiece pieces, with the mark for a leading space.
        token_id = vocabulary.get(f"▁{name}", vocabulary.get(name))
        if token_id is None:
            return ids
        ids.append(token_id)


def spelled_out(ids: list[int], reserved: Collection[int], tokenizer: Any) -> list[int]:
    """Replace reserved ids by the pieces of their text.

    `split_special_tokens` does not do this: T5's special tokens are also pieces of its vocabulary.
    """

    def pieces(token_id: int) -> list[int]:
        token = tokenizer.convert_ids_to_tokens(token_id)
        text = token.lstrip("▁")
        # Each half follows the token, which is then dropped. At the start of a text it could get a space before it.
        halves = tokenizer([token + text[:1], token + text[1:]], add_special_tokens=False)["input_ids"]
        return [piece for half in halves for piece in half[1:] if piece not in reserved]

    spellings = {token_id: pieces(token_id) for token_id in set(ids).intersection(reserved)}
    return [piece for token_id in ids for piece in spellings.get(token_id, (token_id,))]
