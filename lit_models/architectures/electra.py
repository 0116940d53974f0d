"""ELECTRA."""

from typing import Any

from torch import Tensor

from lit_models.architectures.encoder import Encoder


class Electra(Encoder):
    """BERT's body, with heads of its own. The masked-LM is its generator."""

    model_types = ("electra",)
    packs = True

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        return model.generator_predictions(states)
