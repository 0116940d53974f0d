"""DeBERTa-v2, which is also the type of DeBERTa-v3."""

from typing import Any

from torch import Tensor

from datamodules.batch import Batch
from lit_models.architectures.encoder import Encoder


class DebertaV2(Encoder):
    """Runs DeBERTa, whose masks are boolean.

    Its attention depends on the distance between tokens, which packing does not change within an example.
    """

    model_types = ("deberta-v2",)
    packs = True

    @property
    def keeps_examples_apart(self) -> bool:
        """False for the largest v2 models, whose convolution would reach into the next example."""
        return not getattr(self.config, "conv_kernel_size", 0)

    def token_states(self, model: Any, batch: Batch) -> Tensor:
        body = model.base_model
        rows = batch.inputs
        embedded = body.embeddings(input_ids=rows.ids, token_type_ids=batch.token_types, position_ids=rows.positions)
        same_example = rows.segments[:, :, None] == rows.segments[:, None, :]
        return body.encoder(embedded, same_example)[0]

    def sequence_head(self, model: Any, first: Tensor) -> Tensor:
        pooled = model.pooler(first)
        return model.classifier(model.dropout(pooled))

    @property
    def has_plain_lm_head(self) -> bool:
        return self.config.legacy

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        return model.cls.predictions.transform(states)
