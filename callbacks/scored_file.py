"""The examples of one evaluation as a Parquet file: a few numbers for each, and the texts of some."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from callbacks import atomic
from datamodules.subclasses import import_modules, subclasses
from lit_models.metrics.scored import Scored
from lit_models.metrics.scorer import Scorer

TEXTS = ("place", "input", "target", "prediction")
_WITH_ROWS = {"numbers", "bands"}
"""The columns that have a row of numbers for each example."""
_SCORER_KEY = b"lit_text_scorer"
"""The entry of the file's metadata that has the name of the scorer's class, and its fields."""


def name_for_part(name: str, part: str) -> str:
    """Return the name of the file with one part's examples, given that of the whole's. Both are without a suffix."""
    return f"{name}-part-{part}"


@dataclass
class ScoredFile:
    """The content of one such file.

    Attributes:
        texts: For some examples, by their index, the texts that `TEXTS` names.
    """

    scored: Scored
    texts: Mapping[int, Mapping[str, Any]]

    def write(self, path: Path) -> None:
        scorer = self.scored.scorer
        columns = {name: values for name, values in self.scored.columns.items() if name not in ("loss", "labels")}
        for name in columns.keys() & _WITH_ROWS:
            columns[name] = pa.FixedSizeListArray.from_arrays(columns[name].ravel(), columns[name].shape[1])
        texts_by_row = [self.texts.get(index, {}) for index in columns["index"].tolist()]
        for name in TEXTS:
            columns[name] = pa.array([texts.get(name) for texts in texts_by_row], pa.string())
        metadata = {_SCORER_KEY: json.dumps([type(scorer).__name__, asdict(scorer)])}
        with atomic.replacing(path) as file:
            pq.write_table(pa.table(columns, metadata=metadata), file)

    @classmethod
    def read(cls, content: bytes) -> "ScoredFile | None":
        """Read a file's bytes. Return None if its scorer is a user's own, and has not been imported."""
        table = pq.ParquetFile(pa.BufferReader(content)).read()
        scorer_name, fields = json.loads(table.schema.metadata[_SCORER_KEY])
        import_modules("lit_models.metrics")
        scorer_classes = {scorer.__name__: scorer for scorer in subclasses(Scorer)}
        if scorer_name not in scorer_classes:
            return None
        columns = {name: table[name].to_numpy() for name in table.column_names if name not in (*TEXTS, *_WITH_ROWS)}
        for name in _WITH_ROWS.intersection(table.column_names):
            columns[name] = np.asarray(table[name].combine_chunks().values).reshape(len(table), -1)
        rows_with_texts = table.filter(table["input"].is_valid()).select(["index", *TEXTS]).to_pylist()
        scored = Scored(scorer_classes[scorer_name](**fields), columns)
        return cls(scored, {row["index"]: row for row in rows_with_texts})
