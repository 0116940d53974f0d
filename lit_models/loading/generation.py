"""The generation settings that a pretrained model brings. They were chosen for its task, and may forbid ours."""

from collections.abc import Callable, Collection, Iterable
from types import SimpleNamespace
from typing import Any

from datamodules.batch import Example

Tokens = list[int]


def _ngrams(ids: Tokens, size: int) -> list[tuple[int, ...]]:
    return list(zip(*(ids[at:] for at in range(size)), strict=False))


def _holds_any(ids: Tokens, words: list[Tokens]) -> bool:
    return any(tuple(word) in _ngrams(ids, len(word)) for word in words)


# Whether a setting's value forbids a target, given its input. min_length counts the start token, and not the end.
FORBIDS: dict[str, Callable[[Any, Tokens, Tokens], bool]] = {
    "min_length": lambda least, target, _: len(target) < least,
    "min_new_tokens": lambda least, target, _: len(target) <= least,
    "no_repeat_ngram_size": lambda size, target, _: len(set(found := _ngrams(target, size))) < len(found),
    "encoder_no_repeat_ngram_size": lambda size, target, source: (
        not set(_ngrams(source, size)).isdisjoint(_ngrams(target, size))
    ),
    "bad_words_ids": lambda words, target, _: _holds_any(target[:-1], words),
    "suppress_tokens": lambda tokens, target, _: not set(tokens).isdisjoint(target),
    "begin_suppress_tokens": lambda tokens, target, _: target[0] in tokens,
}
_PENALTIES = ("repetition_penalty", "encoder_repetition_penalty", "exponential_decay_length_penalty", "sequence_bias")


def _shown(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} {str(value)[:40]}" for name, value in values.items())


def review_settings(
    settings: Any, examples: Iterable[Example] | None, num_beams: int, pad_id: int | None, given: Collection[str] = ()
) -> tuple[list[str], list[str]]:
    """The names of the settings to drop, and warnings that name all that are dropped, kept or replaced.

    Those that the user has `given` are not the pretrained model's any more.
    """
    settings = SimpleNamespace(**vars(settings) | dict.fromkeys(given))
    names = [*FORBIDS, *_PENALTIES, *["length_penalty"] * (num_beams > 1)]
    kept = {name: value for name in names if (value := getattr(settings, name, None)) not in (None, 0, [], [[pad_id]])}
    kept = {name: value for name, value in kept.items() if not (name.endswith("penalty") and value == 1)}
    dropped: dict[str, Any] = {}
    for example in (examples or ()) if kept.keys() & FORBIDS.keys() else ():
        target = example.target_ids
        for name in [name for name in kept if name in FORBIDS]:
            if target is not None and FORBIDS[name](kept[name], target.tolist(), example.input_ids.tolist()):
                dropped[name] = kept.pop(name)
    replaced = {"num_beams": settings.num_beams} if (settings.num_beams or 1) > 1 and num_beams == 1 else {}
    replaced |= {"do_sample": True} if settings.do_sample else {}
    said = {
        f"are dropped, since they forbid targets of this data: {_shown(dropped)}": dropped,
        f"are kept: {_shown(kept)}": kept,
        f"give way to --model.num_beams {num_beams}: {_shown(replaced)}": replaced,
    }
    return list(dropped), [
        f"These generation settings of the pretrained model {text}." for text, any_ in said.items() if any_
    ]
