"""What a data module asks of a module, and tells it. `lit_models` has these members, and imports nothing from here."""

from collections.abc import Iterable
from typing import Any, Protocol

from datamodules.batch import Example, Needs


class Model(Protocol):
    """Any task's module. None of this needs its weights."""

    @property
    def tokenizer(self) -> Any:
        """The one that its weights were made for."""

    @property
    def label_kinds(self) -> tuple[str, ...]:
        """The kinds of label that it trains on."""

    def needs(self) -> Needs:
        """What its batches depend on."""

    def take_input_format(self, input_format: dict[str, Any]) -> None:
        """Keep how texts become its inputs, for its checkpoints and its model folder."""

    def review(self, examples: Iterable[Example] | None) -> list[str]:
        """Warnings about what its pretrained model brings. A `fit` gives some of its training examples."""
