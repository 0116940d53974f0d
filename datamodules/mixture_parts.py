"""Builds the parts of a mixture, and decides which of its options go to which part."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from datamodules.base import TextDataModule
from datamodules.described import constructor_of
from datamodules.errors import DataError
from datamodules.mixed_splits import naming
from datamodules.qna import QnADataModule
from datamodules.span_corruption import SpanCorruptionDataModule
from datamodules.summarization import SummarizationDataModule
from datamodules.text_to_text import TextToTextDataModule
from datamodules.translation import TranslationDataModule

_CLASS_OF_TASK: dict[str, type[TextDataModule]] = {
    "qna": QnADataModule,
    "translation": TranslationDataModule,
    "summarization": SummarizationDataModule,
    "mlm": SpanCorruptionDataModule,
    "text-to-text": TextToTextDataModule,
}
_PART_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
# What becomes of the options of `TextDataModule`. Any other has to be given to a part.
_FOR_THE_WHOLE = ("global_batch_size", "eval_batch_size", "packing", "static_shapes", "tokenizer", "seed")
_FOR_ALL_PARTS = ("val_fraction", "max_input_length", "long_inputs", "skip_bad_rows", "cache_dir", "num_workers")
_SOURCES = ("val", "test", "predict")
_FOR_THE_NAMED_PART = (*_SOURCES, "keep_columns", *TextDataModule.file_options)


def task_of(part: TextDataModule) -> str:
    """Return the name of a part's task. Raise for a data module that cannot be a part."""
    for task, cls in _CLASS_OF_TASK.items():
        if isinstance(part, cls):
            return task
    raise DataError(f"{type(part).__name__} is neither a text-to-text nor a span-corruption data module.")


def changed_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those options of `TextDataModule` that do not have their defaults. The command line passes them all."""
    parameters = inspect.signature(TextDataModule.__init__).parameters
    changed = {}
    for name, value in options.items():
        default = parameters[name].default
        is_default = value is None or (type(value) is type(default) and value == default)
        if not is_default:
            changed[name] = value
    return changed


def check_names(names: list[str]) -> None:
    """Raise unless there are parts, and each has a name that its scores can carry."""
    if not names:
        raise DataError("A mixture needs --data.parts: a name for each part, with its class_path and init_args.")
    for name in names:
        if not isinstance(name, str) or not _PART_NAME.fullmatch(name):
            raise DataError(f"--data.parts: {name!r} will name scores. Use letters, digits and _, a letter first.")
        if f"{name}_text" in names:
            raise DataError(f"--data.parts: {name} and {name}_text could both have eval_{name}_text_loss. Rename one.")


def check_options(options: Mapping[str, Any], named_part: str | None) -> None:
    """Raise for an option of `TextDataModule` that a mixture cannot pass on to its parts."""
    for name in options:
        if name in _FOR_THE_NAMED_PART and named_part is None:
            raise DataError(f"--data.{name} is for one part of a mixture. Name that with --data.part.")
        if name not in (*_FOR_THE_WHOLE, *_FOR_ALL_PARTS, *_FOR_THE_NAMED_PART, "max_val_examples"):
            raise DataError(f"A mixture takes no --data.{name}. Give it in the init_args of a part.")


def describe_trained_part(trained_format: Mapping[str, Any]) -> dict[str, Any]:
    """Return the class and the arguments of a part that only the model knows, given that part's input format."""
    languages = {key: value for key, value in trained_format.items() if key.endswith("_lang")}
    class_name = _CLASS_OF_TASK[trained_format["task"]].__name__
    return {"class_path": class_name, **languages, "max_input_length": trained_format["max_input_length"]}


def build_part(name: str, given: Any, options: Mapping[str, Any], seed: int, is_named: bool) -> TextDataModule:
    """Return the data module of one part.

    Args:
        name: The part's name, for messages.
        given: The data module itself, or its `class_path` and `init_args`.
        options: The mixture's `changed_options`.
        seed: The mixture's seed.
        is_named: Whether this is the part that the mixture's own sources and file options are for.
    """
    for_all = {option: value for option, value in options.items() if option in _FOR_ALL_PARTS}
    for_named = {option: value for option, value in options.items() if option in _FOR_THE_NAMED_PART}
    overrides = for_named if is_named else {}
    with naming(name):
        if isinstance(given, TextDataModule):
            passed_on = [*for_all, *overrides]
            if passed_on:
                raise DataError(f"It is built already, so give {passed_on[0]} to its own constructor.")
            part = given
        else:
            constructor = constructor_of(given, TextDataModule, "--data.parts")
            own = constructor.keywords
            for option in own:
                if option in _FOR_THE_WHOLE:
                    raise DataError(f"All parts share one {option}. Leave it out of the part.")
            part = constructor(**{"seed": seed} | for_all | own | overrides)
            # The part's own file options describe its own files, and may not fit these.
            inherited = frozenset(own.keys() & set(part.file_options) - overrides.keys())
            part.read_settings.later_files |= {split: inherited for split in _SOURCES if split in overrides}
        task_of(part)  # It raises for a data module of another kind.
    part.splits.lack_of_validation = "There is no validation data, so this part is not scored."
    return part
