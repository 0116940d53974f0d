"""Carries the outputs of a trained last layer over to a head with other labels, or the same in another order."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_models.heads.scale import last_layer


def name_outputs(config: Any, names: Sequence[str]) -> None:
    """Put the names of the outputs into a `transformers` config."""
    config.id2label = dict(enumerate(names))
    config.label2id = {name: index for index, name in enumerate(names)}


def replace_last_layer(model: Any, source: nn.Linear, names: Sequence[str]) -> None:
    """Give a model's last layer the size and the weights of `source`. Its parameters stay the same objects."""
    layer = last_layer(model)
    for parameter, source_parameter in zip(layer.parameters(), source.parameters(), strict=True):
        parameter.data = source_parameter.data.to(parameter)
        parameter.grad = None
    layer.out_features = len(names)
    model.num_labels = len(names)
    name_outputs(model.config, names)


@torch.no_grad()
def rearrange(model: Any, names: Sequence[str], old_ids: Mapping[int, int]) -> None:
    """Give a model an output for each name. Those in `old_ids` get that output's weights, and the others new ones."""
    old_layer = last_layer(model)
    new_layer = nn.Linear(old_layer.in_features, len(names), bias=old_layer.bias is not None)
    for new_values, old_values in zip(new_layer.parameters(), old_layer.parameters(), strict=True):
        new_values[list(old_ids)] = old_values[list(old_ids.values())].to(new_values)
    replace_last_layer(model, new_layer, names)


def are_new(output_count: int, kept_ids: Collection[int]) -> Tensor:
    """Return for each output whether it starts anew."""
    return torch.tensor([index not in kept_ids for index in range(output_count)])
