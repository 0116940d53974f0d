"""A model folder in a user's own program, whatever its engine. An engine's folder needs no torch here either."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lit_models.errors import ModelError
from lit_models.handlers.parts import marked, settings_of_part
from lit_models.handlers.predictor import Predictor
from lit_models.handlers.records import Record
from lit_models.handlers.settings import SETTINGS_FILE
from lit_models.loading.texts import read_inputs
from lit_runner.errors import UsageError


def model_folder(given: str | os.PathLike[str]) -> Path:
    """Return the folder itself if it is a model folder, or else the model folder of that run."""
    path = Path(given).expanduser()
    for folder in (path, path / "model"):
        if (folder / SETTINGS_FILE).is_file():
            return folder
    advice = "Unpack an archive first; make a folder from a checkpoint with export."
    raise UsageError(f"{given} is no model folder: it has no {SETTINGS_FILE}. {advice}")


def open_folder(folder: Path) -> Predictor:
    """Load a model folder, and say in one line whatever is wrong with it."""
    try:
        return Predictor(folder)
    except ImportError as error:
        raise UsageError(f"Cannot load {folder}: {error}.") from None
    except Exception as error:  # JSON, safetensors, tokenizers and the engines each raise their own.
        cause = str(error).partition("\n")[0][:200]
        raise UsageError(f"Cannot load {folder} ({type(error).__name__}: {cause}). Export it again.") from None


class Model:
    """A loaded model folder. Threads may share it."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, texts: Iterable[Any], part: str | None = None, *, explain: bool = False) -> list[Record]:
        """Return the records of the `predict` command, for texts, pairs of texts, or the fields of a template.

        A model that was trained on several parts needs the name of one. With `explain`, each record has "evidence".
        """
        try:
            settings = settings_of_part(self.predictor.settings, part)
        except ValueError as error:
            raise ModelError(str(error)) from None
        return self.predictor.records(marked(read_inputs(texts, settings, may_pair=False), settings), explain)


def load(folder: str | os.PathLike[str]) -> Model:
    """Load a model folder, or that of a run folder. No code in it is run."""
    return Model(open_folder(model_folder(folder)))
