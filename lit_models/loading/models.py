"""The three ways to get a `transformers` model in fp32: with random weights, with pretrained ones, or with none."""

import os
import re
from dataclasses import dataclass
from typing import Any

import torch
from transformers.initialization import no_init_weights

from lit_models.architectures import mean_pooled_bert
from lit_models.errors import ModelError, first_line
from lit_models.loading import configs, embeddings, hub

_WAY_TO_CHANGE = "To change the architecture, pass --model.from_scratch true."
_LATER_LAYER = re.compile(r"\.(block|layers?)\.[1-9]")


def empty_model(auto_class: Any, config: Any, separate_head: bool) -> Any:
    """Build a model of the right shape, whose weights are to come from a checkpoint."""
    with no_init_weights():
        model = auto_class.from_config(config, dtype=torch.float32)
    model.tie_weights()
    if separate_head:
        embeddings.separate_head(model, torch.empty_like(model.get_output_embeddings().weight))
    return model


def random_model(auto_class: Any, config: Any) -> Any:
    """Build a model with random weights."""
    try:
        model = auto_class.from_config(config, dtype=torch.float32)
    except (ValueError, RuntimeError, AssertionError, ZeroDivisionError) as error:
        raise ModelError(f"Cannot build the model: {first_line(error)} Check --model.config_overrides.") from None
    if embeddings.wants_separate_head(config):
        embeddings.separate_head(model)
    return model


def head_parameters(model: Any) -> set[str]:
    """Return the names of the parameters that a pretrained model may lack: those of an encoder's head and pooler."""
    if model.can_generate():
        return set()
    body_prefix = f"{model.base_model_prefix}."
    embedding_table = model.get_input_embeddings().weight
    names = set()
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if parameter is not embedding_table and (not name.startswith(body_prefix) or ".pooler." in name):
            names.add(name)
    return names


@dataclass
class Pretrained:
    """A loaded model.

    Attributes:
        lacks_head: Whether some of its head had no weights in the files, and is random.
        left_over: The weights in the files that belong to layers which the model does not have.
    """

    model: Any
    lacks_head: bool
    left_over: list[str]

    def require_all_layers(self) -> None:
        """Refuse overrides of the config that have dropped pretrained layers."""
        if self.left_over:
            weights = f"{self.left_over[0]} and {len(self.left_over) - 1} more of the weights"
            raise ModelError(f"--model.config_overrides leaves no place for {weights}. {_WAY_TO_CHANGE}")


def _load_weights(auto_class: Any, config: Any, name: str, revision: str | None, commit: str | None) -> Pretrained:
    """Load a model, and refuse one that lacks any weights but those of the head."""
    # For a model with only .bin weights, a thread would have the hub convert them, and download them again.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    try:
        model, report = auto_class.from_pretrained(
            name,
            config=config,
            revision=commit or revision,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            # By default it swaps in kernels from the hub at each change of mode, which fails on XLA.
            use_kernels=False,
        )
    except Exception as error:
        raise hub.refusal(name, revision, error) or ModelError(
            f"Cannot load the weights of {name}: {first_line(error)} Check --model.pretrained."
        ) from None
    random_weights = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
    lacking = sorted(random_weights - head_parameters(model))
    if lacking:
        raise ModelError(f"{name} has no weights that fit {lacking[0]} and {len(lacking) - 1} more. {_WAY_TO_CHANGE}")
    left_over = sorted(weight for weight in report["unexpected_keys"] if _LATER_LAYER.search(weight))
    return Pretrained(model, lacks_head=bool(random_weights), left_over=left_over)


def _is_saved_with_pooling_layer(name: str, commit: str | None) -> bool:
    """Look at the pretrained model's own config. The one in a LoRA run's checkpoint no longer has the mark."""
    return mean_pooled_bert.has_pooling_layer(configs.published_config(name, commit, from_scratch=False))


def pretrained_model(auto_class: Any, config: Any, name: str, revision: str | None, commit: str | None) -> Pretrained:
    """Load a hub model or a model folder. A BERT that was saved with a pooling layer comes without it."""
    has_pooling_layer = config.model_type == "bert" and _is_saved_with_pooling_layer(name, commit)
    if has_pooling_layer:
        mean_pooled_bert.add_layer_to_config(config)
    loaded = _load_weights(auto_class, config, name, revision, commit)
    if has_pooling_layer:
        mean_pooled_bert.remove_pooling_layer(loaded.model, name)
    return loaded
