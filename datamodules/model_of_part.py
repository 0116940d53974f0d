"""Shows a mixture's module to one part as if it were the module of that part's own task."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from datamodules.batch import Example, Needs
from datamodules.contract import Model, TaskSpec, Vocabulary


class ModelOfPart:
    """Stands for the mixture's module when one part connects, with that part's task and input format."""

    def __init__(self, model: Model, name: str, task: str) -> None:
        self._model = model
        self._task = task
        needs = model.needs()
        self.input_format = needs.input_format.get("parts", {}).get(name, {})
        self._base_format = needs.base_format.get("parts", {}).get(name, {})

    @property
    def spec(self) -> TaskSpec:
        return self._model.spec

    @property
    def tokenizer(self) -> Any:
        return self._model.tokenizer

    @property
    def backbone(self) -> Vocabulary:
        return self._model.backbone

    def needs(self) -> Needs:
        needs = self._model.needs()
        needs = replace(needs, unpacked_type=None)  # The mixture makes the batches.
        return replace(needs, task=self._task, input_format=self.input_format, base_format=self._base_format)

    def warnings(self, examples: Iterable[Example] | None) -> list[str]:
        return []
