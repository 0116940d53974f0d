"""The output head and the embeddings, which transformers 5 ties wherever it is given the chance.

T5 v1.1, flan-T5 and mT5 have a head of their own. Building such a model from its config, or
resizing its embeddings, silently replaces that head by the input embedding.
"""

from typing import Any

import torch
from torch import Tensor, nn

from lit_models.errors import ModelError
from lit_models.loading.vocabulary import T5_FAMILY


def has_separate_head(model: Any) -> bool:
    """Return whether the output head is a parameter of its own, and not tied to an embedding."""
    head = model.get_output_embeddings()
    if head is None:
        return False
    # There can be several embeddings: each of T5Gemma's stacks has one.
    embeddings = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    return all(head.weight is not embedding.weight for embedding in embeddings)


def wants_separate_head(config: Any) -> bool:
    """Return whether this is a v1.1-style T5. transformers records that only as "do not scale the output"."""
    return config.model_type in T5_FAMILY and not getattr(config, "scale_decoder_outputs", False)


def separate_head(model: Any, weight: Tensor | None = None) -> None:
    """Give the model its own head: `weight`, or a fresh one whose logits start at unit scale."""
    head = model.get_output_embeddings()
    if weight is None:
        weight = torch.randn_like(head.weight) * head.in_features**-0.5
    head.weight = nn.Parameter(weight)
    # Otherwise `save_pretrained` would take the head for a copy of the embedding, and leave it out.
    model.all_tied_weights_keys.pop("lm_head.weight", None)


def _grown(weight: Tensor, size: int) -> Tensor:
    """Extend a table to `size` rows. New rows lie near the mean, so they take little probability from the old ones."""
    noise = torch.randn(size - len(weight), weight.shape[1], dtype=weight.dtype)
    new_rows = weight.mean(dim=0) + 0.1 * weight.std(dim=0) * noise
    return torch.cat([weight, new_rows])


@torch.no_grad()
def grow_embeddings(model: Any, size: int) -> None:
    """Make room for `size` tokens. Old rows keep their values, and a separate head stays separate."""
    if model.config.model_type == "t5gemma":  # transformers would grow only one of its two tables.
        raise ModelError(
            "T5Gemma's embeddings cannot grow. In place of --model.extra_tokens, use its <unused0> and so on."
        )
    embedding = _grown(model.get_input_embeddings().weight, size)
    head = _grown(model.get_output_embeddings().weight, size) if has_separate_head(model) else None
    model.resize_token_embeddings(size, mean_resizing=False)
    if head is not None:
        separate_head(model, head)
    model.get_input_embeddings().weight.copy_(embedding)
