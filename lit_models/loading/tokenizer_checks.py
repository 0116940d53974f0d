"""Refuses a tokenizer that does not fit its model. `source` is where the tokenizer came from, for the messages."""

from typing import Any

from lit_models.errors import ModelError
from lit_models.loading.vocabulary import load_tokenizer

_MIN_SHARE_OF_SAME_IDS = 0.9


def require_room(tokenizer: Any, source: str, config: Any, from_scratch: bool) -> None:
    """Refuse a tokenizer with more tokens than the model has embeddings."""
    if len(tokenizer) <= config.vocab_size:
        return
    if from_scratch:
        advice = "Leave vocab_size out of --model.config_overrides"
    else:
        advice = "Use the model's own tokenizer, or --model.from_scratch true"
    raise ModelError(
        f"The vocabulary of {source} has {len(tokenizer):,} tokens and does not fit the model's "
        f"{config.vocab_size:,}. {advice}."
    )


def require_same_vocabulary(tokenizer: Any, source: str, pretrained: str, config: Any, commit: str | None) -> None:
    """Refuse a tokenizer whose ids are mostly not those that the pretrained weights were trained on."""
    try:
        trained_on = load_tokenizer(pretrained, config, commit).get_vocab()
    except ModelError:
        return  # The weights come without a tokenizer, so there is nothing to compare.
    given = tokenizer.get_vocab()
    same_ids = sum(given.get(token) == token_id for token, token_id in trained_on.items())
    if same_ids < _MIN_SHARE_OF_SAME_IDS * len(trained_on):
        raise ModelError(
            f"The vocabulary of {source} does not fit {pretrained}, whose weights were trained on another. "
            "Leave out --model.tokenizer, or pass --model.from_scratch true."
        )
