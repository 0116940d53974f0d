"""ModernBERT."""

from typing import Any

from torch import Tensor

from datamodules.batch import Batch
from lit_models.architectures.encoder import Encoder
from lit_models.architectures.masks import segment_mask, sliding_window


class ModernBert(Encoder):
    """Runs ModernBERT, which has rotary positions.

    Most of its layers see only the tokens nearby, so there is a mask for each kind of layer.
    """

    model_types = ("modernbert",)
    packs = True
    can_pool_by_mean = True

    def body_inputs(self, model: Any, batch: Batch) -> dict[str, Any]:
        rows = batch.inputs
        full_mask = segment_mask(rows.segments, rows.segments, model.dtype)
        sliding_mask = sliding_window(full_mask, reach=self.config.local_attention // 2)
        masks = {"full_attention": full_mask, "sliding_attention": sliding_mask}
        return {"input_ids": rows.ids, "attention_mask": masks, "position_ids": rows.positions}

    def sequence_head(self, model: Any, first: Tensor) -> Tensor:
        return self.token_head(model, first[:, 0])

    def mean_head(self, model: Any, means: Tensor) -> Tensor:
        return self.token_head(model, means)

    def token_head(self, model: Any, states: Tensor) -> Tensor:
        return model.classifier(model.drop(model.head(states)))

    def answer_head(self, model: Any, states: Tensor) -> Tensor:
        return self.token_head(model, states)

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        return model.head(states)
