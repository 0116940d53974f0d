"""What a module needs to know about the family of its model."""

from typing import Any, ClassVar, Self

from datamodules.subclasses import subclasses


class Architecture:
    """Stands for the `model_types` that it names. A model of any other type runs as `transformers` runs it, padded."""

    model_types: ClassVar[tuple[str, ...]] = ()
    packs: ClassVar[bool] = False
    """Whether packed rows have a test against plain transformers."""
    overflows_in_fp16: ClassVar[bool] = False

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def of(cls, config: Any) -> Self:
        """The family of a `transformers` config."""
        named = [each for each in subclasses(cls) if config.model_type in each.model_types]
        return (named[-1] if named else cls)(config)

    @classmethod
    def packed_types(cls) -> tuple[str, ...]:
        return tuple(name for each in subclasses(cls) if each.packs for name in each.model_types)

    @property
    def keeps_examples_apart(self) -> bool:
        """False for a config of this family in which a mask is not enough for that."""
        return True

    @property
    def first_position(self) -> int:
        """The row of the position table that an example's first token has."""
        return 0

    @property
    def max_positions(self) -> int:
        positions = getattr(self.config, "max_position_embeddings", None) or -1
        return positions - self.first_position if positions > 0 else 2**31

    def prepare(self, model: Any) -> None:
        """Adjust a model that has just been built, without changing what it computes."""
