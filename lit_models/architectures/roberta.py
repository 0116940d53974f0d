"""RoBERTa and its relatives."""

from lit_models.architectures.encoder import Encoder


class Roberta(Encoder):
    """Positions count from the one after the pad token's id."""

    model_types = ("roberta", "xlm-roberta")
    packs = True

    @property
    def first_position(self) -> int:
        """2, with the usual pad token."""
        return self.config.pad_token_id + 1


class PaddedRoberta(Encoder):
    """Relatives with the same positions, which run padded."""

    model_types = ("camembert", "longformer")
    first_position = Roberta.first_position
