"""Describes a family of models to the module that trains one."""

from typing import Any, ClassVar, Self

from datamodules.subclasses import subclasses

UNLIMITED_POSITIONS = 2**31
"""The `max_positions` of a model without a table of positions, such as T5."""


class Architecture:
    """Describes the models whose type is in `model_types`.

    A model whose type no subclass names runs as `transformers` runs it, on padded batches.
    """

    model_types: ClassVar[tuple[str, ...]] = ()
    """The values of `model_type`, in a `transformers` config, that belong to this family."""
    packs: ClassVar[bool] = False
    """Whether several examples may share a row of a batch. If not, the family runs on padded batches. Set it only
    after testing that packed rows give the outputs of plain `transformers`."""
    overflows_in_fp16: ClassVar[bool] = False
    """Whether training in fp16 often gives a NaN loss, so that the user is warned."""

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def of(cls, config: Any) -> Self:
        """Return the family of a `transformers` config. If several subclasses name its type, the last one wins."""
        for family in reversed(subclasses(cls)):
            if config.model_type in family.model_types:
                return family(config)
        return cls(config)

    @classmethod
    def packed_types(cls) -> tuple[str, ...]:
        """Return the model types that run on packed rows."""
        model_types: list[str] = []
        for family in subclasses(cls):
            if family.packs:
                model_types.extend(family.model_types)
        return tuple(model_types)

    @property
    def keeps_examples_apart(self) -> bool:
        """Whether, with this config, an attention mask is enough to keep the examples of a packed row apart."""
        return True

    @property
    def first_position(self) -> int:
        """The position id of an example's first token. It is 0 for BERT, and the pad token's id plus 1 for RoBERTa."""
        return 0

    @property
    def max_positions(self) -> int:
        """The length of the longest sequence that the model has positions for."""
        table_size = getattr(self.config, "max_position_embeddings", None)
        if table_size is None or table_size <= 0:
            return UNLIMITED_POSITIONS
        return table_size - self.first_position

    def prepare(self, model: Any) -> None:
        """Adjust a model that has just been built, so that it runs as this class expects."""
