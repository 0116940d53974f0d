"""ELECTRA."""

from typing import Any

from torch import Tensor

from lit_models.architectures.encoder import Encoder


class Electra(Encoder):
    """Runs ELECTRA, which has BERT's body and heads of its own. Its masked-LM is the generator."""

    model_types = ("electra",)
    packs = True

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        return model.generator_predictions(states)
