"""A model's `transformers` config: as it is published, and with the user's changes."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers import AutoConfig, GenerationConfig
from transformers.activations import ACT2FN

from lit_models.errors import ModelError
from lit_models.loading import embeddings, hub

# T5Config works out the fields on the right from the one on the left, unless it is handed them.
_DERIVED_FIELDS = {
    "feed_forward_proj": ("dense_act_fn", "is_gated_act"),
    "tie_word_embeddings": ("scale_decoder_outputs",),
}


def with_stacks(config: Any) -> list[Any]:
    """Return a config, and those of its encoder and its decoder where they have their own."""
    stacks = [getattr(config, name) for name in config.sub_configs]
    return [config, *(stack for stack in stacks if stack is not None)]


def published_config(pretrained: str, revision: str | None, from_scratch: bool) -> Any:
    """Load the config of a hub model or a model folder. With `from_scratch`, a config file will do too."""
    if Path(pretrained).is_file() and not from_scratch:
        raise ModelError(
            f"--model.pretrained {pretrained} is a file. Give a model folder or a hub name; "
            "a checkpoint goes in --ckpt_path, and a config file needs --model.from_scratch true."
        )
    if Path(pretrained, "run.json").is_file() and not Path(pretrained, "config.json").exists():
        raise ModelError(
            f"--model.pretrained {pretrained} is a run folder. Give its model, {Path(pretrained, 'model')}."
        )
    if revision and Path(pretrained).exists():
        raise ModelError(f"--model.revision is for a hub model, and {pretrained} is on this machine.")
    try:
        return AutoConfig.from_pretrained(pretrained, revision=revision)
    except Exception as error:  # The hub client and the JSON reader each raise their own.
        raise hub.loading_error(pretrained, revision, error) from None


def published_generation_config(pretrained: str, revision: str | None) -> Any:
    """Load a pretrained model's generation settings. Older models keep them in config.json."""
    for name in ("generation_config.json", "config.json"):
        with suppress(OSError):
            return GenerationConfig.from_pretrained(pretrained, name, revision=revision)
    return GenerationConfig()


def with_overrides(config: Any, overrides: dict[str, Any], from_scratch: bool) -> Any:
    """Return a config with the fields of `--model.config_overrides` changed."""
    if not overrides:
        return config
    fields = config.to_dict()
    for given_name, value in overrides.items():
        name = config.attribute_map.get(given_name, given_name)
        if name not in fields:
            sizes = [key for key, size in fields.items() if type(size) is int and not key.endswith("_id")]
            raise ModelError(
                f"--model.config_overrides: a {config.model_type} config has no field {name!r}. "
                f"It has {', '.join(sizes)} and more."
            )
        fields[name] = value
        for derived in _DERIVED_FIELDS.get(name, ()):
            fields.pop(derived, None)
    try:
        changed = AutoConfig.for_model(**fields)
    except Exception as error:
        raise ModelError(f"--model.config_overrides: {' '.join(str(error).split())}") from None
    for name in ("dense_act_fn", "activation_function", "hidden_act"):
        activation = getattr(changed, name, "relu")
        if activation not in ACT2FN:
            raise ModelError(
                f"--model.config_overrides: there is no activation {activation!r}. T5 has relu and gated-gelu."
            )
    if not from_scratch and embeddings.wants_separate_head(changed) != embeddings.wants_separate_head(config):
        raise ModelError("Pretrained weights keep their tying. To change it, pass --model.from_scratch true.")
    return changed


def set_dropout(config: Any, rate: float) -> None:
    """Set every dropout rate of a config. LayerDrop's rates are of another size, so they are only ever turned off."""
    for stack in with_stacks(config):
        for name, value in stack.to_dict().items():
            is_rate = "dropout" in name or ("layerdrop" in name and rate == 0)
            if is_rate and (value is None or type(value) in (int, float)):
                setattr(stack, name, float(rate))


def set_pooling(config: Any, pooling: str, can_pool_by_mean: bool) -> None:
    """Put the option `pooling` into a config, in the field that ModernBERT has for it."""
    if can_pool_by_mean:
        config.classifier_pooling = "mean" if pooling == "mean" else "cls"
    elif pooling == "mean":
        raise ModelError(
            f"--model.pooling mean is for BERT and ModernBERT: plain transformers could not load a "
            f"{config.model_type} model with it. Leave it out."
        )


def fit_to_tokenizer(config: Any, tokenizer: Any, vocab_size: int) -> None:
    """Give the config of a model that starts from scratch the size of its vocabulary, and its special tokens."""
    # T5 and Marian start the decoder with the pad token, and BART with the end token.
    start_id = getattr(config, "decoder_start_token_id", None)
    if start_id is not None:
        starts_with_pad = start_id == config.pad_token_id
        config.decoder_start_token_id = tokenizer.pad_token_id if starts_with_pad else tokenizer.eos_token_id
    if getattr(config, "forced_eos_token_id", None) is not None:
        config.forced_eos_token_id = tokenizer.eos_token_id
    if hasattr(config, "decoder_vocab_size"):
        config.decoder_vocab_size = vocab_size
    for stack in with_stacks(config):
        stack.vocab_size = vocab_size
        for name in ("pad_token_id", "bos_token_id", "eos_token_id"):
            if getattr(stack, name, None) is not None and getattr(tokenizer, name) is not None:
                setattr(stack, name, getattr(tokenizer, name))
