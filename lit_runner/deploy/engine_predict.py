"""`predict` with an engine's folder as `--model.pretrained`. The data module reads, and the folder answers."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from callbacks.record_files import RecordFile
from datamodules import TextDataModule
from datamodules.batch import text_fields
from datamodules.encoding.words import Worded
from datamodules.tokens.tokenizing import in_runs
from lit_models import TextModule
from lit_runner.deploy.folders import open_folder
from lit_runner.errors import UsageError

_FIXED_AT_EXPORT = ("max_new_tokens", "num_beams", "generation")
_OF_THE_HANDLER = ("top_k", "threshold")


def _beams(settings: dict[str, Any]) -> int | None:
    return settings["engine"].get("search", {}).get("beam_size")


def predict_with_engine(model: TextModule, data: TextDataModule, path: Path, flags: Collection[str]) -> int:
    """Write the predictions, and return their count. `flags` names the options that the command line has."""
    predictor = open_folder(Path(model.backbone.pretrained))
    settings = predictor.settings
    if settings["task"] != model.task:
        raise UsageError(f"{model.backbone.pretrained} is for the task {settings['task']}. Use that task's config.")
    model.backbone.from_scratch = False
    data.read_settings.column_names = settings["engine"]["column_names"]
    data.connect(model, "predict")
    if settings.get("pairs", False) != model.input_format.get("pairs", False):
        way_out = "pairs. Give" if settings["pairs"] else "single texts. Leave out"
        raise UsageError(f"The model was trained on {way_out} --data.pair_column.")
    data.load("predict")
    for name in _FIXED_AT_EXPORT:
        is_as_exported = name == "num_beams" and model.hparams.get(name) == _beams(settings)
        if f"model.{name}" in flags and not is_as_exported:
            raise UsageError(
                f"An engine's folder generates as it was exported to. Leave out --model.{name}, "
                "or export again with --generation."
            )
    settings |= {name: model.input_format[name] for name in ("prefix", "max_input_length")}
    settings |= {name: model.hparams[name] for name in _OF_THE_HANDLER if model.hparams.get(name)}
    file, count = RecordFile(path), 0
    try:
        for rows in in_runs(data.entries.read_rows("predict")):
            texts = [(Worded.of(row.input, row.words) if row.words else row.input, row.pair) for row in rows]
            for row, record in zip(rows, predictor.records(texts), strict=True):
                file.add((row.kept or {}) | text_fields(row.input, row.pair, row.targets) | record)
            count += len(rows)
        file.finish()
    finally:
        file.discard()
    return count
