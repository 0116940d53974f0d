"""MPNet."""

from typing import Any

from torch import Tensor

from datamodules.batch import Batch
from lit_models.architectures.encoder import Encoder


class MPNet(Encoder):
    """Runs MPNet, which has RoBERTa's positions and an attention bias.

    The bias depends on the distance between tokens, which packing does not change within an example.
    """

    model_types = ("mpnet",)
    packs = True

    @property
    def first_position(self) -> int:
        """MPNet counts from 2, whatever the id of the config's pad token is."""
        return 2

    def token_states(self, model: Any, batch: Batch) -> Tensor:
        body = model.base_model
        inputs = self.body_inputs(model, batch)
        embedded = body.embeddings(input_ids=inputs["input_ids"], position_ids=inputs["position_ids"])
        return body.encoder(embedded, attention_mask=inputs["attention_mask"])[0]
