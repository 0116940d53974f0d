"""Data for one T5 on several tasks: named parts, each of which is an ordinary data module."""

import math
from collections.abc import Mapping
from typing import Any, cast

from datamodules import input_format
from datamodules.base import TextDataModule
from datamodules.contract import Model
from datamodules.errors import DataError
from datamodules.input_format import Reading
from datamodules.labels.text import PartLabels
from datamodules.mixed_splits import MixedSources, MixedSplits, Shares, can_load, naming
from datamodules.mixture_parts import (
    build_part,
    changed_options,
    check_names,
    check_options,
    describe_trained_part,
    task_of,
)
from datamodules.model_of_part import ModelOfPart
from datamodules.sources.table import Shard
from datamodules.state import DataState, stored_reading
from datamodules.tokens.views import Mixture


class MixtureDataModule(TextDataModule):
    """Mixes the examples of several data modules, to train one T5 on several tasks.

    Each of those data modules is a part, and has a name. Examples of all parts are packed together.

    Attributes:
        parts: The data modules, by name.
    """

    labels = PartLabels()
    free_options = ("part",)

    def __init__(
        self,
        parts: dict[str, dict[str, Any]] | None = None,
        weights: dict[str, float] | None = None,
        temperature: float | None = None,
        part: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Set up the parts. An epoch has as many examples as all of them together.

        Args:
            parts: The parts by name. Each is the `class_path` and the `init_args` of a text-to-text or a
                span-corruption data module. In Python, a part may also be such a data module itself.
            weights: A number for each part, which sets its share of the training examples, such as `{trivia: 3, text:
                1}`. By default each part has a share in proportion to its size.
            temperature: Sets the shares in place of `weights`. A part's share is in proportion to its size to the power
                of `1 / temperature`, so a higher temperature makes the shares more even. By default they follow the
                sizes.
            part: The name of the part that `val`, `test` and `predict` belong to. The commands `validate`, `test` and
                `predict` then use only this part. By default they use each part's own data.
            **kwargs: The options of `TextDataModule`. Those that shape batches hold for the whole mixture, and
                `max_val_examples` holds for each part.
        """
        super().__init__(**kwargs)
        self.hold_out.fraction = 0  # Each part holds out its own rows.
        names = list(parts or {})
        shares = Shares(weights, temperature)
        check_names(names)
        shares.check(names)
        self.part = names[0] if part is None and len(names) == 1 else part
        self._options = changed_options(kwargs)
        check_options(self._options, named_part=self.part)
        # In the order of their names, so that the order of a config's lines changes no example.
        self.parts = {name: self._build_part(name, given) for name, given in sorted((parts or {}).items())}
        # The whole has the limits of its longest parts. Span corruption has no limit for its targets.
        self.max_input_length = max(data.max_input_length for data in self.parts.values())
        target_limits = [data.max_target_length for data in self.parts.values() if data.max_target_length]
        self.max_target_length = max(target_limits, default=1)

        self._in_use = dict(self.parts)
        self._models_of_parts: dict[str, ModelOfPart] = {}
        self._trained_formats: dict[str, Any] = {}
        self.sources = cast(Any, MixedSources(self._in_use))
        splits = MixedSplits(
            self._in_use, shares, seed=self.seed, max_val_examples=kwargs.get("max_val_examples"), warn=self._warn
        )
        self.splits = cast(Any, splits)

    def _build_part(self, name: str, given: Any) -> TextDataModule:
        return build_part(name, given, self._options, seed=self.seed, is_named=name == self.part)

    # Agreeing with a model.

    def _switch_to(self, model: Model) -> None:
        super()._switch_to(model)
        for name, part in self.parts.items():
            with naming(name):
                part._switch_to(model)  # noqa: SLF001 (it is of the same base class)

    def connect(self, model: Model, stage: str) -> None:
        """Connect each part that is in use, and give the model the input formats of all."""
        trained_formats = input_format.for_stage(model.needs(), stage).input_format.get("parts", {})
        self._choose_parts(stage, trained_formats)
        self._trained_formats = {} if stage == "fit" else trained_formats
        self._models_of_parts = {name: ModelOfPart(model, name, task_of(part)) for name, part in self._in_use.items()}
        if hasattr(model.tokenizer, "src_lang"):
            raise DataError("The parts would need tokenizers for different languages. A mixture is for a T5.")
        super().connect(model, stage)
        tokenizer = model.tokenizer
        self._connect_parts(stage)
        if model.tokenizer is not tokenizer:  # A part has added characters, which those before it have to follow.
            self._follow_tokenizer(model)
            self._connect_parts(stage)
        model.input_format = self.input_format()

    def _connect_parts(self, stage: str) -> None:
        for name, part in self._in_use.items():
            with naming(name):
                part.connect(self._models_of_parts[name], stage)

    def _choose_parts(self, stage: str, trained_formats: Mapping[str, Any]) -> None:
        """Use all parts in a `fit`, and otherwise the named one. That may be one which only the model knows."""
        name = self.part
        trained = trained_formats.get(name or "") if stage != "fit" else None
        if name is not None and trained and (name not in self.parts or task_of(self.parts[name]) != trained["task"]):
            self.parts[name] = self._build_part(name, describe_trained_part(trained))
        known = self.parts if stage == "fit" or not trained_formats else trained_formats
        if name is not None and name not in known:
            raise DataError(f"--data.part {name} is no part of this mixture. Choose from {', '.join(known)}.")
        self._in_use.clear()
        self._in_use.update(self.parts if name is None or stage == "fit" else {name: self.parts[name]})
        if name is not None:
            self.entries = self.parts[name].entries

    def input_format(self) -> dict[str, Any]:
        """Add under "parts" the task and the input format of each."""
        formats = dict(self._trained_formats)
        for name, model_of_part in self._models_of_parts.items():
            # What only the model's own format has stays, such as the generation settings of a model folder.
            formats[name] = formats.get(name, {}) | model_of_part.input_format | {"task": task_of(self.parts[name])}
        return super().input_format() | {"parts": formats}

    # From sources to splits.

    def shard_groups(self, split: str) -> list[list[Shard]]:
        return [group for part in self._in_use.values() for group in part.shard_groups(split)]

    def load(self, stage: str) -> None:
        needed = {"fit": "train", "validate": "val"}.get(stage, stage)
        for name, part in self._in_use.items():
            if part.tokenizer is None:
                part.tokenizer = self.tokenizer
            with naming(name):
                if can_load(part, needed):
                    part.load(stage)
            if name in self._models_of_parts:
                self._models_of_parts[name].input_format = part.input_format()  # Reading may have set a template.
            named_warnings = [f"Part {name}: {warning}" for warning in part.warnings]
            self.warnings += [warning for warning in named_warnings if warning not in self.warnings]
        super().load(stage)

    def passes(self, step: int) -> dict[str, float]:
        """Return how often this stage has gone over each part by `step`. Within an epoch it is the expected number."""
        if "train" not in self.splits:
            return {}
        examples = cast(Mixture, self.splits["train"].examples)
        full_epoch = math.ceil(len(examples) / self.global_batch_size)
        in_an_epoch = zip(self.parts, examples.passes_per_epoch, strict=False)
        stage_steps = step - self.splits.plan_start.step
        return {name: passes * stage_steps / full_epoch for name, passes in in_an_epoch}

    # Checkpoints.

    def state_dict(self) -> DataState:  # type: ignore[override]
        state = super().state_dict()
        if state:
            state["parts"] = {name: part.state_dict() for name, part in self.parts.items()}
        return state

    def load_state_dict(self, state_dict: DataState) -> None:  # type: ignore[override]
        for name, part_state in state_dict.get("parts", {}).items():
            if name in self.parts:
                self.parts[name].load_state_dict(part_state)
        self._read_parts_as_stored(state_dict.get("parts", {}))
        super().load_state_dict(state_dict)

    def _read_parts_as_stored(self, part_states: Mapping[str, DataState]) -> None:
        """Load the splits again if a checkpoint's run read a part otherwise. The parts have no trainer to do so."""
        if self.trainer is None or not self.trainer.state.fn:
            return
        formats = cast(Model, self.trainer.lightning_module).input_format["parts"]
        has_changed = False
        for name in self._in_use.keys() & part_states.keys():
            others = {key: value for key, value in formats[name].items() if key not in Reading.__annotations__}
            stored_format = others | dict(stored_reading(part_states[name]))
            if stored_format != formats[name]:
                formats[name] = stored_format
                has_changed = True
        if has_changed:
            self.splits.forget()
            self.setup(self.trainer.state.fn)
