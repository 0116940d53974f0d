"""A data frame as the input of a loaded model, and records that make a frame again."""

from typing import Any, cast

from datamodules.encoding.inputs import TextAndPair
from lit_models.handlers.predictor import Predictor
from lit_models.handlers.records import Record
from lit_models.handlers.settings import ServingSettings
from lit_models.handlers.tags import TagHandler

_FLAGS = ("truncated", "unfinished")


def is_frame(value: Any) -> bool:
    """Return whether a value is a frame of pandas, Polars or Arrow, or a `datasets.Dataset`."""
    return hasattr(type(value), "columns") or hasattr(type(value), "features")


def is_column(value: Any) -> bool:
    """Return whether a value is a `Series` of pandas or Polars."""
    return hasattr(type(value), "to_frame")


def column_items(column: Any) -> list[Any]:
    """Return the cells of a `Series`, with an empty text for each that is missing."""
    from datamodules.sources.memory import plain_rows  # The readers need more than an engine's folder does.

    return ["" if cell is None else cell for cell in plain_rows(column, "The column")]


def inputs_of_frame(
    frame: Any,
    predictor: Predictor,
    settings: ServingSettings,
    input_column: str | int | None,
    pair_column: str | int | None,
) -> list[TextAndPair]:
    """Return the input of each row. `settings` are the model's, or those of one of its parts."""
    from datamodules.sources.frames import TrainedReading, frame_inputs

    field_names = dict(zip(("input", "pair"), settings.get("pair_fields", []), strict=False))
    trained = TrainedReading(
        columns=settings.get("columns") or settings.get("engine", {}).get("column_names") or field_names,
        template=settings.get("input_template"),
        has_pairs=settings.get("pairs", False),
        takes_words=isinstance(predictor.handler, TagHandler),
        writes_text=predictor.generates,
    )
    return frame_inputs(frame, trained, input_column, pair_column)


def with_same_fields(records: list[Record]) -> list[Record]:
    """Give all records the same fields, each of one type. Polars and `datasets` go by the first records."""
    rows = cast(list[dict[str, Any]], records)
    names = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    predicts_texts = all(isinstance(row["prediction"], str) for row in rows)
    filled = []
    for row in rows:
        fields = {name: row.get(name, False if name in _FLAGS else None) for name in names}
        if fields["prediction"] == "" and not predicts_texts:
            fields["prediction"] = None
        if fields.get("probabilities") == {}:
            fields["probabilities"] = None
        filled.append(fields)
    return cast(list[Record], filled)
