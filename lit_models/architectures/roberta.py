"""RoBERTa and its relatives."""

from lit_models.architectures.encoder import Encoder


class Roberta(Encoder):
    """Runs RoBERTa and XLM-RoBERTa."""

    model_types = ("roberta", "xlm-roberta")
    packs = True

    @property
    def first_position(self) -> int:
        """Positions begin after the pad token's id, which is usually 1."""
        return self.config.pad_token_id + 1


class PaddedRoberta(Encoder):
    """Describes the relatives that have RoBERTa's positions and run on padded batches."""

    model_types = ("camembert", "longformer")
    first_position = Roberta.first_position
