"""MPNet."""

from typing import Any

from torch import Tensor

from datamodules.batch import Batch
from lit_models.architectures.encoder import Encoder


class MPNet(Encoder):
    """RoBERTa's positions, and a bias by distance, which packing leaves as it is within an example."""

    model_types = ("mpnet",)
    packs = True

    @property
    def first_position(self) -> int:
        """Whatever the config's pad token is."""
        return 2

    def token_states(self, model: Any, batch: Batch) -> Tensor:
        body, inputs = model.base_model, self.body_inputs(model, batch)
        embedded = body.embeddings(input_ids=inputs["input_ids"], position_ids=inputs["position_ids"])
        return body.encoder(embedded, attention_mask=inputs["attention_mask"])[0]
