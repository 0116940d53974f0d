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
from lit_models.metrics.scored import Scored
from lit_models.metrics.scorer import Scorer

TEXTS = ("place", "input", "target", "prediction")
_KEY = b"lit_text_scorer"


@dataclass
class ScoredFile:
    """`texts` has those of `TEXTS`, by the index of their example."""

    scored: Scored
    texts: Mapping[int, Mapping[str, Any]]

    def write(self, path: Path) -> None:
        scorer, numbers = self.scored.scorer, self.scored.numbers
        columns = {name: values for name, values in self.scored.columns.items() if name not in ("loss", "labels")}
        columns["numbers"] = pa.FixedSizeListArray.from_arrays(numbers.ravel(), numbers.shape[1])
        rows = [self.texts.get(index) for index in columns["index"].tolist()]
        columns |= {name: pa.array([row and row[name] for row in rows], pa.string()) for name in TEXTS}
        with atomic.replacing(path) as file:
            described = {_KEY: json.dumps([type(scorer).__name__, asdict(scorer)])}
            pq.write_table(pa.table(columns, metadata=described), file)

    @classmethod
    def read(cls, content: bytes) -> "ScoredFile | None":
        """None where its scorer is a user's own, and has not been imported."""
        table = pq.ParquetFile(pa.BufferReader(content)).read()
        name, fields = json.loads(table.schema.metadata[_KEY])
        if (kind := Scorer.named(name)) is None:
            return None
        columns = {name: table[name].to_numpy() for name in table.column_names if name not in (*TEXTS, "numbers")}
        columns["numbers"] = np.asarray(table["numbers"].combine_chunks().values).reshape(len(table), -1)
        texts = table.filter(table["input"].is_valid()).select(["index", *TEXTS]).to_pylist()
        return cls(Scored(kind(**fields), columns), {row["index"]: row for row in texts})
