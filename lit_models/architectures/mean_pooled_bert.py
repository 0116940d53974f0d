"""A BERT classifier that reads the mean of its tokens, and the form in which plain `transformers` loads it.

BERT's own head reads only the first token. The saved form therefore has one more stock layer, whose queries and keys
are zero. It attends evenly, and so adds the mean of the tokens to each. The tokens are scaled down and their mean is
scaled up, so that only the mean is left after the layer's norm. A small pooler weight then keeps the tanh linear.

All scales are powers of two, so that taking the layer out again gives back the weights bit for bit. They also keep
every value within the range of fp16.
"""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import BertForSequenceClassification

from lit_models.errors import ModelError

MARK = "lit_text_pooling_layer"
"""The field of a saved config which says that the last layer only pools."""

_TOKEN_SCALE = 2.0**-8
_MEAN_SCALE = 2.0**10
_POOLER_SCALE = 2.0**-10


def normalised(means: Tensor) -> Tensor:
    """Apply the norm that the saved form's extra layer ends with."""
    width = int(means.shape[-1])  # While ONNX is traced, a size is a tensor.
    return nn.functional.layer_norm(means.float(), [width], eps=1e-12).to(means.dtype)


def _add_pooled_output(_body: nn.Module, _args: Any, kwargs: dict[str, Any], output: Any) -> Any:
    """Give the body's output of a padded batch the mean of each row, in place of the pooler's output."""
    states = output.last_hidden_state
    mask = kwargs.get("attention_mask")
    if mask is None:
        return replace(output, pooler_output=normalised(states.mean(dim=1)))
    if mask.dim() > 2:  # The rows are packed, and `Bert.sequence_logits` pools them.
        return output
    weights = mask[:, :, None].to(states.dtype)
    means = (states * weights).sum(dim=1) / weights.sum(dim=1)
    return replace(output, pooler_output=normalised(means))


class MeanPooledBert(BertForSequenceClassification):
    """A BERT classifier without a pooler. It saves itself as a stock one."""

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        """Write a folder that plain `transformers` loads."""
        _stock_form(self).save_pretrained(*args, **kwargs)


def pool_by_mean(model: Any) -> None:
    """Turn a stock classifier into a `MeanPooledBert`."""
    model.__class__ = MeanPooledBert
    model.bert.pooler = None
    model.bert.register_forward_hook(_add_pooled_output, with_kwargs=True)


def _scale(layer: nn.Module, factor: float) -> None:
    for weight in layer.parameters():
        weight.data.mul_(factor)


def _pooling_weights(layer: nn.Module, width: int) -> dict[str, Tensor]:
    """Return the weights with which a BERT layer gives each token the mean of all."""
    weights = {name: torch.zeros(weight.shape) for name, weight in layer.named_parameters()}
    weights["attention.self.value.weight"] = torch.eye(width) / _TOKEN_SCALE
    weights["attention.output.dense.weight"] = torch.eye(width) * _MEAN_SCALE
    weights["attention.output.LayerNorm.weight"] = torch.ones(width)
    weights["output.LayerNorm.weight"] = torch.ones(width)
    return weights


def _stock_form(model: Any) -> Any:
    """Return a stock classifier, on the host, that gives the logits of a `MeanPooledBert`."""
    config = copy.deepcopy(model.config)
    add_layer_to_config(config)
    with torch.random.fork_rng(devices=[]):  # Saving must not change the random numbers that follow.
        stock = BertForSequenceClassification(config)
    stock.load_state_dict(model.state_dict(), strict=False)
    *_, last_real_layer, pooling_layer = stock.bert.encoder.layer
    width = config.hidden_size
    _scale(last_real_layer.output.LayerNorm, _TOKEN_SCALE)
    pooling_layer.load_state_dict(_pooling_weights(pooling_layer, width))
    stock.bert.pooler.dense.load_state_dict({"weight": torch.eye(width) * _POOLER_SCALE, "bias": torch.zeros(width)})
    stock.classifier.weight.data.div_(_POOLER_SCALE)
    return stock


def has_pooling_layer(config: Any) -> bool:
    """Return whether a config is that of the saved form."""
    return getattr(config, MARK, False)


def add_layer_to_config(config: Any) -> None:
    """Make a config that of the saved form."""
    config.num_hidden_layers += 1
    setattr(config, MARK, True)


def remove_layer_from_config(config: Any) -> None:
    """Make the config of the saved form that of the model which was trained."""
    config.num_hidden_layers -= 1
    delattr(config, MARK)


def remove_pooling_layer(model: Any, source: str) -> None:
    """Undo the saved form in a model of any task that has been loaded from it. Messages name the `source`."""
    layers = model.base_model.encoder.layer
    pooling_layer = layers[-1]
    expected = _pooling_weights(pooling_layer, model.config.hidden_size)
    if not all(torch.equal(weight, expected[name]) for name, weight in pooling_layer.named_parameters()):
        raise ModelError(
            f"The pooling layer of {source} has been trained by another program, so it cannot be taken out. "
            f'To load the folder as an ordinary BERT, delete "{MARK}" and "classifier_pooling" from its config.json.'
        )
    del layers[-1]
    remove_layer_from_config(model.config)
    _scale(layers[-1].output.LayerNorm, 1 / _TOKEN_SCALE)
    if isinstance(model, BertForSequenceClassification):
        model.classifier.weight.data.mul_(_POOLER_SCALE)
        model.bert.pooler.dense.reset_parameters()  # Only a new head on the first token would use it.
