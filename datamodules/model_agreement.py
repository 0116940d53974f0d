"""Makes a data module read text as its model needs, and undoes that when another model takes it over."""

import logging
from dataclasses import dataclass
from typing import Any

from datamodules import input_format
from datamodules.batch import Needs
from datamodules.batching.loaders import BatchOptions
from datamodules.encoding.windows import Windowing
from datamodules.errors import DataError
from datamodules.hold_out import HoldOut
from datamodules.input_format import Reading
from datamodules.labels.base import Labels
from datamodules.read_settings import ReadSettings
from datamodules.sources.table import ReadOptions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextSettings:
    """The data module's own attributes of these names, which `connect` adapts to a model."""

    tokenizer: Any
    max_input_length: int
    max_target_length: int | None
    prefix: str


@dataclass(frozen=True)
class _UserSettings:
    """All that is adapted to a model, as it was before any model."""

    text: TextSettings
    packing: bool
    read_options: ReadOptions


def _fits_vocabulary(tokenizer: Any, model_tokenizer: Any) -> bool:
    """Return whether every token of `tokenizer` has the same id in the model's tokenizer."""
    return tokenizer is model_tokenizer or tokenizer.get_vocab().items() <= model_tokenizer.get_vocab().items()


class ModelAgreement:
    """Adapts a data module's settings to the model that it serves. Several models may share one data module.

    Args:
        read_settings: How files are read. It takes the model's template, columns and version of rows.
        hold_out: It takes the rule that the model's run began with.
        batching: Its packing is turned off for a model that cannot run packed.
        long_inputs: The user's option of that name.

    Attributes:
        needs: What the present model needs of its batches.
    """

    def __init__(
        self, read_settings: ReadSettings, hold_out: HoldOut, batching: BatchOptions, long_inputs: str | None
    ) -> None:
        self.needs = Needs()
        self._read_settings = read_settings
        self._hold_out = hold_out
        self._batching = batching
        self._long_inputs = long_inputs
        self._user_settings: _UserSettings | None = None
        self._model_tokenizer: Any = None

    def follow(self, needs: Needs, stage: str, max_input_length: int, has_input_column: bool) -> None:
        """Read rows as a model was trained to. An input column that the user has named replaces its template."""
        self.needs = needs
        if self._batching.packing and needs.unpacked_type:
            log.warning("This run is unpacked: packing has no parity test for %s in this task.", needs.unpacked_type)
            self._batching.packing = False
        settings = self._read_settings
        if stage != "fit" and not settings.column_names:
            settings.column_names = dict(needs.input_format.get("columns", {}))
        inherits_template = stage != "fit" and not has_input_column
        options = input_format.with_template(settings.options, needs, inherits=inherits_template)
        options = input_format.with_pairs(options, needs, stage)
        settings.options = input_format.with_rows_version(options, needs, max_input_length)
        self._hold_out.follow(needs)

    def windowing(self, labels: Labels) -> Windowing | None:
        """Return how long inputs are read, or None to truncate them."""
        return input_format.windowing_for(self.needs, labels, self._long_inputs)

    def reading(self, labels: Labels, as_text: list[int]) -> Reading:
        """Return the fields of the input format that decide the tokens and the hold-out."""
        stratified = self._hold_out.stratifies(labels)
        return input_format.reading(as_text, self._read_settings.options, stratified, self.windowing(labels))

    def undo_for_other_model(self, model_tokenizer: Any, current: TextSettings) -> TextSettings | None:
        """Undo what was adapted to the last model, if that had another tokenizer.

        Return the user's own `TextSettings` for the data module to take back, or None if nothing was undone. Before
        the first model, the `current` ones are remembered as the user's.
        """
        if self._user_settings is None or self._model_tokenizer is None:
            self._user_settings = _UserSettings(current, self._batching.packing, self._read_settings.options)
            return None
        if self._model_tokenizer is model_tokenizer:
            return None
        self._batching.packing = self._user_settings.packing
        self._read_settings.options = self._user_settings.read_options
        return self._user_settings.text

    def accept_model(self, model_tokenizer: Any, own_tokenizer: Any) -> None:
        """Remember a model by its tokenizer. Raise if the data module has one of its own that gives other ids."""
        if own_tokenizer is not None and not _fits_vocabulary(own_tokenizer, model_tokenizer):
            raise DataError("The data module has another tokenizer than the model. Leave out its tokenizer=.")
        self._model_tokenizer = model_tokenizer

    def note_new_tokenizer(self, model_tokenizer: Any) -> None:
        """Note that the same model has replaced its tokenizer, so that it is not taken for another model."""
        if self._model_tokenizer is not None:
            self._model_tokenizer = model_tokenizer
