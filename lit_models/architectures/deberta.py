"""DeBERTa-v2, which is also the type of DeBERTa-v3."""

from typing import Any

from torch import Tensor

from datamodules.batch import Batch
from lit_models.architectures.encoder import Encoder


class DebertaV2(Encoder):
    """Attention by distance, which packing leaves as it is within an example. Its masks are boolean."""

    model_types = ("deberta-v2",)
    packs = True

    @property
    def keeps_examples_apart(self) -> bool:
        """The largest v2 models have a convolution, which would reach into the next example."""
        return not getattr(self.config, "conv_kernel_size", 0)

    def token_states(self, model: Any, batch: Batch) -> Tensor:
        body, rows = model.base_model, batch.inputs
        embedded = body.embeddings(input_ids=rows.ids, token_type_ids=batch.token_types, position_ids=rows.positions)
        return body.encoder(embedded, rows.segments[:, :, None] == rows.segments[:, None, :])[0]

    def sequence_head(self, model: Any, first: Tensor) -> Tensor:
        return model.classifier(model.dropout(model.pooler(first)))

    @property
    def has_plain_lm_head(self) -> bool:
        return self.config.legacy

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        return model.cls.predictions.transform(states)
