"""DistilBERT."""

from typing import Any

from torch import Tensor, nn

from datamodules.batch import Batch
from lit_models.architectures.encoder import Encoder


class DistilBert(Encoder):
    """It has no token types, and layers of its own kind."""

    model_types = ("distilbert",)
    packs = True

    def body_inputs(self, model: Any, batch: Batch) -> dict[str, Any]:
        return {name: value for name, value in super().body_inputs(model, batch).items() if name != "token_type_ids"}

    def last_layer(self, model: Any) -> Any:
        return model.base_model.transformer.layer[-1]

    def query(self, layer: Any) -> nn.Module:
        return layer.attention.q_lin

    def after_attention(self, layer: Any) -> nn.Module:
        return layer.sa_layer_norm

    def sequence_head(self, model: Any, first: Tensor) -> Tensor:
        return model.classifier(model.dropout(model.pre_classifier(first[:, 0]).relu()))

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        return model.vocab_layer_norm(model.activation(model.vocab_transform(states)))
