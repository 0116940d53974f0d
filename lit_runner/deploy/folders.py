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
from lit_runner.deploy import frames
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
    """A trained model, as `load` returns it. Several threads may use it at once."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(
        self,
        texts: Iterable[Any],
        part: str | None = None,
        *,
        input_column: str | int | None = None,
        pair_column: str | int | None = None,
        explain: bool = False,
    ) -> list[Record]:
        """Return a record for each input, with the same fields as the `predict` command writes.

        Args:
            texts: The inputs. Each is a text, a pair of texts, or a dict with the fields of the model's template. A
                data frame, one of its columns, or a `datasets.Dataset` works too.
            part: The name of the part to predict for. It is needed only for a model that was trained on several parts.
            input_column: The column of a data frame that has the texts. By default it has the same name as in training.
            pair_column: The column that has the second text of each pair. By default it has the same name as in
                training.
            explain: Add the words that decided each prediction to its record, as `evidence`.
        """
        try:
            settings = settings_of_part(self.predictor.settings, part)
        except ValueError as error:
            raise ModelError(str(error)) from None
        if frames.is_frame(texts):
            inputs = frames.inputs_of_frame(texts, self.predictor, settings, input_column, pair_column)
        elif input_column is not None or pair_column is not None:
            raise ModelError("input_column and pair_column choose among the columns of a frame, and this is none.")
        else:
            items = frames.column_items(texts) if frames.is_column(texts) else texts
            inputs = read_inputs(items, settings, may_pair=False)
        records = self.predictor.records(marked(inputs, settings), explain)
        return frames.with_same_fields(records) if frames.is_frame(texts) or frames.is_column(texts) else records


def load(folder: str | os.PathLike[str]) -> Model:
    """Load a trained model to predict with. No code in the folder is run.

    Args:
        folder: A model folder, also one that was exported for ONNX Runtime or CTranslate2, or a run folder.

    Returns:
        The model. Call its `predict` method with a list of texts.
    """
    return Model(open_folder(model_folder(folder)))
