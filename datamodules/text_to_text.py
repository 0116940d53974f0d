"""Rows of an input text and the text to write for it."""

from typing import Any, ClassVar

from datamodules import input_format
from datamodules.base import TextDataModule, require_at_least
from datamodules.contract import Model
from datamodules.labels.text import TextLabels
from datamodules.sources.roles import Role

_MORE_INPUT = (("instruction", "input", "context", "passage"), "To train on both, give --data.input_template.")
_MORE_TARGETS = (("aliases", "answers", "references"), "To score against all, make the target a list.")


class TextToTextDataModule(TextDataModule):
    """Trains on the first target of a row, and keeps all of them to score against."""

    labels = TextLabels()
    generates = True
    input_names: ClassVar[tuple[str, ...]] = ()
    """Column names that this task prefers to the general ones, such as `input` and `text`."""
    target_names: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        target_column: int | str | None = None,
        max_target_length: int = 128,
        prefix: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Reads inputs, each with the text to write for it.

        Args:
            target_column: A name, or a position from 0. Inferred when absent.
            max_target_length: In tokens. Longer targets are truncated for the loss, and counted;
                scores use the whole text.
            prefix: Put before every input, exactly as written, such as "summarize: ".
            **kwargs: The options of `TextDataModule`.
        """
        super().__init__(**kwargs)
        require_at_least(2, max_target_length=max_target_length)
        self.target_column = target_column
        self.max_target_length = max_target_length
        self.prefix = prefix or ""
        self._has_own_words = prefix is not None or self.options.template is not None

    def connect(self, model: Model, stage: str) -> None:
        """Outside `fit`, a trained model gets the prefix that it was trained with, unless another is given."""
        if stage != "fit" and self.labels.kind in model.label_kinds:
            needs = input_format.for_stage(model.needs(), stage)
            trained = needs.input_format
            if trained.get("task") in (None, needs.task) and self._takes_prefix_of(trained):
                self.prefix = trained.get("prefix", self.prefix)
        super().connect(model, stage)

    def _takes_prefix_of(self, trained: dict[str, Any]) -> bool:
        return not self._has_own_words

    def roles(self, split: str) -> list[Role]:
        return [
            Role("input", (self.input_names,), self.input_column, partners=_MORE_INPUT),
            Role(
                "target", (self.target_names,), self.target_column, optional=split == "predict", partners=_MORE_TARGETS
            ),
        ]
