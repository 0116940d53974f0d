"""`predict` with an engine's folder as `--model.pretrained`. The data module reads, and the folder answers."""

import logging
from collections.abc import Collection
from pathlib import Path

from callbacks.record_files import RecordFile, require_room
from datamodules import TextDataModule
from datamodules.batch import text_fields
from datamodules.mixed_splits import parts_of
from datamodules.tokens.tokenizing import in_runs
from lit_models import TextModule
from lit_models.handlers.parts import marked, settings_of_part
from lit_models.handlers.settings import ServingSettings
from lit_runner.bar import counted
from lit_runner.console import from_here
from lit_runner.deploy.folders import open_folder
from lit_runner.errors import UsageError

log = logging.getLogger(__name__)

_FIXED_AT_EXPORT = ("max_new_tokens", "num_beams", "generation", "part_generation")


def _require_same_search(model: TextModule, settings: ServingSettings, flags: Collection[str]) -> None:
    """Refuse a generation option on the command line, which an engine's folder could not follow."""
    exported_beams = settings["engine"].get("search", {}).get("beam_size")
    for name in _FIXED_AT_EXPORT:
        is_as_exported = name == "num_beams" and model.hparams.get(name) == exported_beams
        if f"model.{name}" in flags and not is_as_exported:
            raise UsageError(
                f"An engine's folder generates as it was exported to. Leave out --model.{name}, "
                "or export again with --generation."
            )


def _require_same_heads(flags: Collection[str]) -> None:
    if "model.mask_heads" in flags:
        raise UsageError(
            "An engine's folder has the heads that it was exported with. Leave out --model.mask_heads, "
            "or export again with --mask_heads."
        )


def _apply_options(model: TextModule, settings: ServingSettings) -> None:
    """Change a loaded folder's settings by the options that its handler can follow."""
    settings["prefix"] = model.input_format["prefix"]
    settings["max_input_length"] = model.input_format["max_input_length"]
    settings["windowing"] = model.input_format.get("windowing")
    if model.hparams.get("top_k"):
        settings["top_k"] = model.hparams["top_k"]
    if model.hparams.get("threshold"):
        settings["threshold"] = model.hparams["threshold"]
    if model.hparams.get("max_answer_length"):
        settings["max_answer_length"] = model.hparams["max_answer_length"]
    if model.hparams.get("allow_no_answer") is not None:
        settings["allow_no_answer"] = model.hparams["allow_no_answer"]


def predict_with_engine(
    model: TextModule, data: TextDataModule, path: Path, flags: Collection[str], explains: bool
) -> int:
    """Write the predictions, and return their count. `flags` names the options that the command line has."""
    _require_same_heads(flags)
    predictor = open_folder(Path(model.backbone.pretrained))
    settings = predictor.settings
    if settings["task"] != model.spec.name:
        raise UsageError(f"{model.backbone.pretrained} is for the task {settings['task']}. Use that task's config.")
    model.backbone.from_scratch = False  # The config may be that of a run that began from scratch.
    data.read_settings.column_names = settings["engine"]["column_names"]
    data.connect(model, "predict")
    if model.input_format.get("pairs") and not settings.get("pairs"):
        raise UsageError("The model was trained on single texts. Leave out --data.pair_column.")
    data.load("predict")
    require_room(path, len(data.splits["predict"].examples))
    _require_same_search(model, settings, flags)
    _apply_options(model, settings)

    part, *other_parts = parts_of(data)
    if other_parts:
        raise UsageError("An engine's folder predicts for one part at a time. Name it with --data.part.")
    if part:
        settings["parts"][part]["windowing"] = parts_of(data)[part].input_format().get("windowing")
    part_settings = settings_of_part(settings, part or None)

    split = parts_of(data)[part].splits["predict"]
    log.info("Read %s", from_here(split.files[0]))
    file = RecordFile(path)
    count = 0
    try:
        for rows in counted("Predicting", in_runs(data.entries.read_rows("predict")), split.summary.rows):
            texts = [(row.text, row.pair) for row in rows]
            for row, record in zip(rows, predictor.records(marked(texts, part_settings), explains), strict=True):
                file.add({**(row.kept or {}), **text_fields(row.input, row.pair, row.targets), **record})
            count += len(rows)
        file.finish()
    finally:
        file.discard()
    return count
