"""Rows of an input text and the text to write for it."""

from collections.abc import Iterator
from typing import Any, ClassVar

from datamodules import input_format, part_formats
from datamodules.base import TextDataModule
from datamodules.contract import Model
from datamodules.errors import require_at_least
from datamodules.labels.text import TextLabels
from datamodules.sources.aligned import aligned_records
from datamodules.sources.pairing import Pair, pair_by_name
from datamodules.sources.reader import Reader
from datamodules.sources.record import Record
from datamodules.sources.roles import Role
from datamodules.sources.table import Shard
from datamodules.tokens.split import list_characters

# Columns that seem to belong with the one that is read, and the advice to give if a file has them.
_MORE_INPUT = (
    ("instruction", "input", "context", "passage", "paragraph", "system", "system_prompt", "history"),
    "To train on both, give --data.input_template.",
)
_MORE_TARGETS = (("aliases", "answers", "references"), "To score against all, make the target a list.")


class TextToTextDataModule(TextDataModule):
    """Reads input texts, each with the target text that the model should write for it.

    A row may have a list of targets. The model is trained on the first, and scored against all.
    """

    labels = TextLabels()
    input_names: ClassVar[tuple[str, ...]] = ()
    """The names that the input's column usually has in this task. They win over general ones, such as `text`."""
    target_names: ClassVar[tuple[str, ...]] = ()
    """The names that the target's column usually has in this task. They win over general ones, such as `output`."""

    def __init__(
        self,
        target_column: int | str | None = None,
        max_target_length: int = 128,
        prefix: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Set up the data, with the column and the length of its targets.

        Args:
            target_column: The column of the target text, by its name or its position from 0. By default it is inferred
                from the names and the content of the columns.
            max_target_length: The most tokens of a target. A longer one is truncated for the loss, and counted in a
                warning. Scores still compare with the whole target.
            prefix: A text to put before every input, exactly as it is written, such as `"summarize: "`. By default
                there is none, except that summarization and translation give a T5 its usual one. To validate, test or
                predict, the default is the prefix that the model was trained with.
            **kwargs: The options of `TextDataModule`.
        """
        super().__init__(**kwargs)
        require_at_least(2, max_target_length=max_target_length)
        self.target_column = target_column
        self.max_target_length = max_target_length
        self.prefix = prefix or ""
        self._has_prefix_or_template = prefix is not None or self.read_settings.options.template is not None
        # For each line-aligned file, by its split and its name: the file of its targets, if it has one.
        self._target_files: dict[tuple[str, str], Shard | None] = {}

    def connect(self, model: Model, stage: str) -> None:
        """In a `fit`, give the model the characters of the targets.

        Otherwise use the prefix that the model was trained with, unless the user has given another.
        """
        if stage != "fit" and self.labels.kind in model.spec.label_kinds:
            needs = input_format.for_stage(model.needs(), stage)
            is_for_this_task = needs.input_format.get("task") in (None, needs.task)
            if not self._has_prefix_or_template:
                part_formats.require_one_part(needs.input_format, needs.task)
            self._warn(part_formats.generation_warnings(needs.input_format))
            if is_for_this_task and not self._has_prefix_or_template:
                self._inherit_prefix(needs.input_format)
        super().connect(model, stage)
        if stage == "fit":
            self._add_missing_characters(model)

    def _add_missing_characters(self, model: Model) -> None:
        """Have the model's tokenizer spell the training targets, if it does not yet and can gain characters."""
        if not model.backbone.takes_characters:
            return
        missing = self.entries.missing_characters(self._special_as_text())
        characters = [character for character in missing if character not in model.backbone.characters]
        if not characters:
            return
        model.backbone.add_characters(characters)
        self._follow_tokenizer(model)
        self._warn([f"The tokenizer gains what it needs to write the targets: {list_characters(characters)}"])

    def _inherit_prefix(self, trained_format: dict[str, Any]) -> None:
        self.prefix = trained_format.get("prefix", self.prefix)

    def roles(self, split: str) -> list[Role]:
        text = Role(
            "input", usual=(self.input_names,), given=self.input_column, partners=_MORE_INPUT, second_text="stop"
        )
        target = Role(
            "target",
            usual=(self.target_names,),
            given=self.target_column,
            optional=split == "predict",
            partners=_MORE_TARGETS,
        )
        return [text, target]

    def shard_groups(self, split: str) -> list[list[Shard]]:
        """Return one group: the tables, and then each line-aligned file followed by that of its targets."""
        shards = [shard for group in super().shard_groups(split) for shard in group]
        tables, pairs = self._pair_files(split, shards)
        group = list(tables)
        for source, target in pairs:
            self._target_files[split, source.name] = target
            group.append(source)
            if target is not None:
                group.append(target)
        return [group] if group else []

    def _pair_files(self, split: str, shards: list[Shard]) -> tuple[list[Shard], list[Pair]]:
        """Return the files that are tables, and the line-aligned files with those of their targets."""
        has_columns = self.input_column is not None
        return pair_by_name(split, shards, languages=None, has_columns=has_columns, cache_dir=self.cache_dir)

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        remaining = iter(shards)
        for shard in remaining:
            if (split, shard.name) not in self._target_files:
                yield from super().records(split, [shard], reader)
                continue
            has_targets = self._target_files[split, shard.name] is not None
            yield from aligned_records(shard, next(remaining) if has_targets else None, reader)
