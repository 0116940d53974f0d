"""DistilBERT."""

from typing import Any

from torch import Tensor, nn

from datamodules.batch import Batch
from lit_models.architectures.encoder import Encoder


class DistilBert(Encoder):
    """Runs DistilBERT, which has no token types, and whose layers have other names than BERT's."""

    model_types = ("distilbert",)
    packs = True

    def body_inputs(self, model: Any, batch: Batch) -> dict[str, Any]:
        inputs = super().body_inputs(model, batch)
        del inputs["token_type_ids"]
        return inputs

    def last_layer(self, model: Any) -> Any:
        return model.base_model.transformer.layer[-1]

    def query(self, layer: Any) -> nn.Module:
        return layer.attention.q_lin

    def after_attention(self, layer: Any) -> nn.Module:
        return layer.sa_layer_norm

    def sequence_head(self, model: Any, first: Tensor) -> Tensor:
        pooled = model.pre_classifier(first[:, 0]).relu()
        return model.classifier(model.dropout(pooled))

    def answer_head(self, model: Any, states: Tensor) -> Tensor:
        return model.qa_outputs(model.dropout(states))

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        hidden = model.activation(model.vocab_transform(states))
        return model.vocab_layer_norm(hidden)
