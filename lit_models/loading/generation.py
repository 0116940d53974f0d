"""The generation settings that a pretrained model brings. They suit its own task, and may forbid this one's targets."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from datamodules.batch import Example

Tokens = list[int]


def _ngrams(ids: Tokens, size: int) -> list[tuple[int, ...]]:
    shifted_copies = [ids[offset:] for offset in range(size)]
    return list(zip(*shifted_copies, strict=False))


def _is_below_min_length(min_length: int, target: Tokens, source: Tokens) -> bool:
    # `min_length` counts the start token and not the end token. The target has the end token and no start token.
    return len(target) < min_length


def _is_below_min_new_tokens(min_new_tokens: int, target: Tokens, source: Tokens) -> bool:
    tokens_before_the_end = len(target) - 1
    return tokens_before_the_end < min_new_tokens


def _repeats_an_ngram(size: int, target: Tokens, source: Tokens) -> bool:
    ngrams = _ngrams(target, size)
    return len(set(ngrams)) < len(ngrams)


def _copies_an_ngram(size: int, target: Tokens, source: Tokens) -> bool:
    source_ngrams = set(_ngrams(source, size))
    return not source_ngrams.isdisjoint(_ngrams(target, size))


def _has_a_bad_word(bad_words: list[Tokens], target: Tokens, source: Tokens) -> bool:
    without_end_token = target[:-1]
    return any(tuple(word) in _ngrams(without_end_token, len(word)) for word in bad_words)


def _has_a_suppressed_token(suppressed: Tokens, target: Tokens, source: Tokens) -> bool:
    return not set(suppressed).isdisjoint(target)


def _begins_with_a_suppressed_token(suppressed: Tokens, target: Tokens, source: Tokens) -> bool:
    return target[0] in suppressed


FORBIDS: dict[str, Callable[[Any, Tokens, Tokens], bool]] = {
    "min_length": _is_below_min_length,
    "min_new_tokens": _is_below_min_new_tokens,
    "no_repeat_ngram_size": _repeats_an_ngram,
    "encoder_no_repeat_ngram_size": _copies_an_ngram,
    "bad_words_ids": _has_a_bad_word,
    "suppress_tokens": _has_a_suppressed_token,
    "begin_suppress_tokens": _begins_with_a_suppressed_token,
}
"""For each setting, a function of its value, a target and that target's input. It says if the target is forbidden."""

_PENALTIES = ("repetition_penalty", "encoder_repetition_penalty", "exponential_decay_length_penalty", "sequence_bias")


def _settings_in_effect(inherited: dict[str, Any], num_beams: int, pad_id: int | None) -> dict[str, Any]:
    """Return the constraints and penalties whose values change what is generated."""
    names = [*FORBIDS, *_PENALTIES]
    if num_beams > 1:
        names.append("length_penalty")
    only_the_pad_token = [[pad_id]]
    in_effect = {}
    for name in names:
        value = inherited.get(name)
        is_off = value in (None, 0, [], only_the_pad_token)
        is_neutral_penalty = name.endswith("penalty") and value == 1
        if not is_off and not is_neutral_penalty:
            in_effect[name] = value
    return in_effect


def _settings_that_forbid(settings: dict[str, Any], examples: Iterable[Example]) -> dict[str, Any]:
    """Return the settings under which the model could not write the target of some example."""
    constraints = {name: value for name, value in settings.items() if name in FORBIDS}
    if not constraints:  # The examples are then not read at all.
        return {}
    forbidding: dict[str, Any] = {}
    for example in examples:
        if example.target_ids is None:
            continue
        for name, value in constraints.items():
            if name not in forbidding and FORBIDS[name](value, example.target_ids.tolist(), example.input_ids.tolist()):
                forbidding[name] = value
    return forbidding


def _replaced_search_settings(inherited: dict[str, Any], num_beams: int) -> dict[str, Any]:
    """Return the inherited settings that ask for beams or sampling, where the module will not use those."""
    replaced = {}
    inherited_beams = inherited.get("num_beams") or 1
    if inherited_beams > 1 and num_beams == 1:
        replaced["num_beams"] = inherited_beams
    if inherited.get("do_sample"):
        replaced["do_sample"] = True
    return replaced


def _warning(outcome: str, settings: dict[str, Any]) -> str:
    listed = ", ".join(f"{name} {str(value)[:40]}" for name, value in settings.items())
    return f"These generation settings of the pretrained model {outcome}: {listed}."


def settings_to_drop(
    settings: Any, examples: Iterable[Example] | None, num_beams: int, pad_id: int | None, given: Collection[str] = ()
) -> tuple[list[str], list[str]]:
    """Return the names of the settings to drop, and warnings that name all that are dropped, kept or replaced.

    Args:
        settings: The pretrained model's `GenerationConfig`.
        examples: The examples whose targets the model must be able to write.
        num_beams: The number of beams that the module will use.
        pad_id: The pad token's id. A setting that forbids only this token is not reported.
        given: The names of the settings that the user has set. They are no longer the pretrained model's.
    """
    inherited = {name: value for name, value in vars(settings).items() if name not in given}
    in_effect = _settings_in_effect(inherited, num_beams=num_beams, pad_id=pad_id)
    dropped = {} if examples is None else _settings_that_forbid(in_effect, examples)
    kept = {name: value for name, value in in_effect.items() if name not in dropped}
    replaced = _replaced_search_settings(inherited, num_beams)

    warnings = []
    if dropped:
        warnings.append(_warning("are dropped, since they forbid targets of this data", dropped))
    if kept:
        warnings.append(_warning("are kept", kept))
    if replaced:
        warnings.append(_warning(f"give way to --model.num_beams {num_beams}", replaced))
    return list(dropped), warnings
