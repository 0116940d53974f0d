"""The metrics in a run's `metrics.jsonl`, as a curve for each."""

import json
import logging
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from lit_runner.runs.folder import METRICS

log = logging.getLogger(__name__)


class Curve(NamedTuple):
    """The steps at which one metric was logged, in order and each once, and its values there."""

    steps: np.ndarray
    values: np.ndarray

    def value_at(self, step: int) -> float:
        """Return the value at one of the steps."""
        return float(self.values[self.steps == step][0])

    def against(self, axis: "Curve") -> "Curve":
        """Return this curve with another's values in place of its steps. Steps that the other lacks are left out."""
        _, own_positions, axis_positions = np.intersect1d(self.steps, axis.steps, return_indices=True)
        return Curve(axis.values[axis_positions].astype(np.int64), self.values[own_positions])


def _parse_row(line: bytes) -> dict[str, float] | None:
    """Return the numbers in a line that `fit` has logged, no numbers for another command's, and None for damage."""
    try:
        row = json.loads(line)
        if "command" in row:
            return {}
        return {name: float(value) for name, value in row.items() if value is not None}
    except (ValueError, TypeError, AttributeError):
        return None


def _read_damaged_table(text: bytes, file_name: str) -> pa.Table:
    """Read the lines one by one, and leave out those that are damaged."""
    parsed_lines = [_parse_row(line) for line in text.splitlines()]
    rows = [row for row in parsed_lines if row is not None]
    log.warning("%s has %d damaged line(s), which the report leaves out.", file_name, len(parsed_lines) - len(rows))
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        columns[name] = [row.get(name) for row in rows]
    return pa.table(columns)


def _read_table(text: bytes, file_name: str) -> pa.Table:
    whole_lines = text[: text.rfind(b"\n") + 1]  # A live run may be in the middle of a line.
    if not whole_lines:
        return pa.table({})
    try:
        return pyarrow.json.read_json(pa.BufferReader(whole_lines))
    except pa.ArrowInvalid:
        return _read_damaged_table(whole_lines, file_name)


def start_time(text: bytes) -> float:
    """Return when the first line was logged, or 0 if there is none that says."""
    first_line, _, _ = text.partition(b"\n")
    return (_parse_row(first_line) or {}).get("time", 0.0)


def read_curves(text: bytes, file_name: str = METRICS) -> dict[str, Curve]:
    """Read each metric that the `fit` has logged. If a step has two values, the later one counts."""
    table = _read_table(text, file_name)
    if "command" in table.column_names:  # The rows of validate and test may be of other data.
        table = table.filter(table["command"].is_null())
    if "step" not in table.column_names:
        return {}
    steps = table["step"].to_numpy().astype(np.float64)
    curves = {}
    for metric, column in zip(table.column_names, table.columns, strict=True):
        is_numeric = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
        if metric in ("step", "time") or not is_numeric:
            continue
        values = column.to_numpy().astype(np.float64)
        # np.unique gives the first row of each step, so the rows are taken from the last to the first.
        rows = np.flatnonzero(np.isfinite(values) & np.isfinite(steps))[::-1]
        distinct_steps, positions = np.unique(steps[rows], return_index=True)
        if len(distinct_steps):
            curves[metric] = Curve(distinct_steps.astype(np.int64), values[rows[positions]])
    return curves
