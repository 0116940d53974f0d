"""BERT, and the models that load as one, such as MiniLM."""

from typing import Any

from torch import Tensor

from lit_models.architectures import mean_pooled_bert
from lit_models.architectures.encoder import Encoder


class Bert(Encoder):
    """Runs BERT, whose sequence head sits on a pooler."""

    model_types = ("bert",)
    packs = True
    can_pool_by_mean = True

    def prepare(self, model: Any) -> None:
        """Give a classifier the mean in place of its pooler, if the config asks for that."""
        if self.pooling == "mean" and type(model).__name__ == "BertForSequenceClassification":
            mean_pooled_bert.pool_by_mean(model)

    def mean_head(self, model: Any, means: Tensor) -> Tensor:
        return model.classifier(model.dropout(mean_pooled_bert.normalised(means)))

    def sequence_head(self, model: Any, first: Tensor) -> Tensor:
        pooled = model.bert.pooler(first)
        return model.classifier(model.dropout(pooled))

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        return model.cls.predictions.transform(states)
