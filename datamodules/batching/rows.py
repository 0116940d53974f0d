"""Which examples share a row.

One long row has no padding, but attention costs the square of its width. Many short rows are
cheap to attend over, but harder to fill evenly. The packer starts with narrow rows and
widens them while the padding that this saves outweighs the attention that it adds.
"""

import numpy as np

_ROW_TOKENS = 64
# The row width at which attention costs as much as the linear layers: 6 * d_model, for d_model 512.
_BREAK_EVEN_WIDTH = 3072
_NEGLIGIBLE_PADDING = 0.03


def balance(lengths: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Spread examples over `count` rows, evenly on both sides. Returns their rows and the widths."""
    loads = np.zeros((count, lengths.shape[1]), dtype=np.int64)
    rows = np.zeros(len(lengths), dtype=np.int64)
    # An example goes where the side on which it is long is still short.
    pull = lengths / np.maximum(lengths.sum(axis=0), 1)
    for index in np.argsort(-lengths.sum(axis=1), kind="stable"):
        rows[index] = row = (loads @ pull[index]).argmin()
        loads[row] += lengths[index]
    _even_out(lengths, rows, loads)
    return rows, loads.max(axis=0)


def _even_out(lengths: np.ndarray, rows: np.ndarray, loads: np.ndarray) -> None:
    """Swap examples out of the fullest row while that helps. It about halves the padding that is left."""
    mean = loads.mean(axis=0)
    for _ in range(2 * len(loads) + 4):
        fullest = ((loads - mean).clip(min=0) ** 2).sum(axis=1).argmax()
        inside = np.flatnonzero(rows == fullest)
        shifts = lengths[inside, None] - lengths[None]
        # How much each swap lowers the sum of the squared loads.
        gains = (shifts * (loads[fullest] - loads[rows] - shifts)).sum(axis=2)
        ours, theirs = np.unravel_index(gains.argmax(), gains.shape)
        if gains[ours, theirs] <= 0:
            return
        loads[fullest] -= shifts[ours, theirs]
        loads[rows[theirs]] += shifts[ours, theirs]
        rows[inside[ours]], rows[theirs] = rows[theirs], fullest


def assign_rows(lengths: np.ndarray, static: bool = False) -> np.ndarray:
    """The row of each example, given `[examples, 2]` input and target lengths."""
    if (lengths == lengths[0]).all():
        return np.arange(len(lengths))  # Pretraining's chunks have no padding to save.
    totals = lengths.sum(axis=0)
    # It takes more room to fill two sides at once, or to fill a width that is fixed beforehand.
    narrowest = 2 * _ROW_TOKENS if static or totals[1] else _ROW_TOKENS
    count = max(1, int(totals.max()) // max(narrowest, int(lengths.max())))
    # No row can be narrower than the longest example, on either side.
    count = min(
        count, *(int(total // longest) for total, longest in zip(totals, lengths.max(axis=0), strict=True) if longest)
    )
    best_cost, best_rows = np.inf, np.zeros(len(lengths), dtype=np.int64)
    while count:
        rows, widths = balance(lengths, count)
        cost = count * (widths * (1 + widths / _BREAK_EVEN_WIDTH)).sum()
        if cost < best_cost:
            best_cost, best_rows = cost, rows
        if 1 - totals.sum() / (count * widths.sum()) < _NEGLIGIBLE_PADDING:
            break
        count = count * 2 // 3
    return best_rows
