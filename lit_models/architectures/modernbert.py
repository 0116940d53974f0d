"""ModernBERT."""

from typing import Any

from torch import Tensor

from datamodules.batch import Batch
from lit_models.architectures.encoder import Encoder, at_slots
from lit_models.architectures.masks import segment_mask, within


class ModernBert(Encoder):
    """Rotary positions. Most layers see only the tokens nearby, so there is a mask for each kind of layer."""

    model_types = ("modernbert",)
    packs = True

    def body_inputs(self, model: Any, batch: Batch) -> dict[str, Any]:
        rows = batch.inputs
        whole = segment_mask(rows.segments, rows.segments, model.dtype)
        masks = {"full_attention": whole, "sliding_attention": within(whole, self.config.local_attention // 2)}
        return {"input_ids": rows.ids, "attention_mask": masks, "position_ids": rows.positions}

    def sequence_logits(self, model: Any, batch: Batch) -> Tensor:
        states, rows = self.token_states(model, batch), batch.inputs
        if self.config.classifier_pooling == "mean":
            return self.token_head(model, rows.unpack(states)[0].sum(dim=1) / rows.lengths[:, None])
        return self.token_head(model, at_slots(states, rows.starts)[:, 0])

    def token_head(self, model: Any, states: Tensor) -> Tensor:
        return model.classifier(model.drop(model.head(states)))

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        return model.head(states)
