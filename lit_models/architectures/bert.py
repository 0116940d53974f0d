"""BERT, and the models that load as one, such as MiniLM."""

from typing import Any

from torch import Tensor

from lit_models.architectures.encoder import Encoder


class Bert(Encoder):
    """Runs BERT, whose sequence head sits on a pooler."""

    model_types = ("bert",)
    packs = True

    def sequence_head(self, model: Any, first: Tensor) -> Tensor:
        pooled = model.bert.pooler(first)
        return model.classifier(model.dropout(pooled))

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        return model.cls.predictions.transform(states)
