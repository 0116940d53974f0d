"""Which examples share a row.

One long row has no padding, but attention costs the square of its width. Many short rows are
cheap to attend over, but harder to fill evenly. The packer starts with narrow rows and
widens them while the padding that this saves outweighs the attention that it adds.
"""

import numpy as np

_ROW_TOKENS = 64
_NEGLIGIBLE_PADDING = 0.03
_MANY_EXAMPLES = 200
_ROUNDS = 8
_SWAPS_A_ROUND = 2**14


def row_cost(rows: int, widths: np.ndarray, hidden_size: int = 512) -> np.ndarray:
    """In slots of the linear layers. Attention costs as much as they do in a row of 6 times the model's width."""
    return rows * (widths * (1 + widths / (6 * hidden_size))).sum(axis=-1)


def balance(lengths: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Spread examples over `count` rows, evenly on both sides. Returns their rows and the widths."""
    sides = lengths.T[: 1 + lengths[:, 1].any()]
    order = np.argsort(-lengths.sum(axis=1), kind="stable")
    members: list[list[int]] = [[] for _ in range(count)]
    # An example goes where the side on which it is long is still short.
    pulls, loads = (lengths / np.maximum(lengths.sum(axis=0), 1))[order], np.zeros((count, 2))
    for index, pull, (inputs, targets) in zip(order.tolist(), pulls, lengths[order].tolist(), strict=True):
        row = int(loads.dot(pull).argmin())
        members[row].append(index)
        loads[row, 0] += inputs
        loads[row, 1] += targets
    # A free place holds the index of an example of no length. Each row has one, so a swap can be a move.
    depth, free = 1 + max(map(len, members)), len(lengths)
    table = np.array([row + [free] * (depth - len(row)) for row in members])
    sides = np.hstack([sides, np.zeros((len(sides), 1))]).astype(np.float32, order="C")
    _even_out(sides, table)
    rows, widths = np.zeros(free + 1, dtype=np.int64), np.zeros(2, dtype=np.int64)
    rows[table] = np.arange(count)[:, None]
    widths[: len(sides)] = sides[:, table].sum(axis=2).max(axis=1)
    return rows[:free], widths


def _even_out(sides: np.ndarray, table: np.ndarray) -> None:
    """Swap examples between the fullest rows and others, in rounds of at most one swap a row.

    `sides` is `[sides, examples]` lengths, and `table` is `[rows, places]` examples.
    """
    depth = table.shape[1]
    pairs = max(1, _SWAPS_A_ROUND // depth**2)
    for _ in range(_ROUNDS):
        held = sides.take(table, axis=1)
        loads = held.sum(axis=2)
        excess = loads - loads.mean(axis=1, keepdims=True)
        worst = excess.max(axis=0)
        fullest = np.argsort(-worst, kind="stable")[: min(pairs, np.count_nonzero(worst >= max(1, worst.max() / 3)))]
        if not len(fullest):
            return
        # Each is tried against the rows that have room where it has too much.
        fits = (excess.T[fullest].clip(min=0) @ excess / worst.max()).astype(np.int16)  # These sort in linear time.
        others = np.argsort(fits, kind="stable")[:, : pairs // len(fullest)]
        full, other = np.repeat(fullest, others.shape[1]), others.ravel()
        shifts = held.take(full, axis=1)[..., None] - held.take(other, axis=1)[:, :, None]
        # How much each swap lowers the sum of the squared loads.
        gaps = (loads.take(full, axis=1) - loads.take(other, axis=1))[..., None, None]
        gains = (shifts * (gaps - shifts)).sum(axis=0).reshape(len(full), -1)
        best, swaps = gains.max(axis=1), gains.argmax(axis=1)
        helpful = np.argsort(-best, kind="stable")[: np.count_nonzero(best > 0)]
        if not len(helpful):
            return
        busy: set[int] = set()
        for first, second, swap in zip(*(each[helpful].tolist() for each in (full, other, swaps)), strict=True):
            if first not in busy and second not in busy:
                busy |= {first, second}
                ours, theirs = divmod(swap, depth)
                table[first, ours], table[second, theirs] = table[second, theirs], table[first, ours]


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
    if len(lengths) >= _MANY_EXAMPLES:
        # One try has to do, and the more rows there are, the further the fullest lies above the mean.
        return balance(lengths, max(1, count // 2 if totals[1] else count * 2 // 3))[0]
    best_cost, best_rows = np.inf, np.zeros(len(lengths), dtype=np.int64)
    while count:
        rows, widths = balance(lengths, count)
        cost = float(row_cost(count, widths))
        if cost < best_cost:
            best_cost, best_rows = cost, rows
        if 1 - totals.sum() / (count * widths.sum()) < _NEGLIGIBLE_PADDING:
            break
        count = count * 2 // 3
    return best_rows
