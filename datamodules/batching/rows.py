"""Decides which examples share a row.

One long row has no padding, but attention costs the square of its width. Many short rows are
cheap to attend over, but harder to fill evenly. The packer starts with narrow rows and
widens them while the padding that this saves outweighs the attention that it adds.

An example has two sides, its input and its target, which lie in the rows of the same number. Throughout, `lengths`
is `[examples, 2]`: the tokens of each side. A row's load is the number of tokens that it has on a side.
"""

import numpy as np

_ROW_TOKENS = 64
_NEGLIGIBLE_PADDING = 0.03
_MANY_EXAMPLES = 200
_ROUNDS = 8
_SWAPS_A_ROUND = 2**14


def row_cost(rows: int, widths: np.ndarray, hidden_size: int = 512) -> np.ndarray:
    """Return the cost of `rows` rows with these widths on the two sides. One slot in the linear layers costs 1.

    Attention costs as much as the linear layers do in a row that is 6 times as wide as the model.
    """
    cost_of_slot = 1 + widths / (6 * hidden_size)
    return rows * (widths * cost_of_slot).sum(axis=-1)


def assign_rows(lengths: np.ndarray, static: bool = False) -> np.ndarray:
    """Return the row of each example. `static` says that the rows will have to fit widths that are fixed."""
    if (lengths == lengths[0]).all():
        return np.arange(len(lengths))  # Pretraining's chunks have no padding to save.
    totals = lengths.sum(axis=0)
    has_targets = totals[1] > 0
    # It takes more room to fill two sides at once, or to fill a width that is fixed beforehand.
    narrowest = 2 * _ROW_TOKENS if static or has_targets else _ROW_TOKENS
    row_count = max(1, int(totals.max()) // max(narrowest, int(lengths.max())))
    # No row can be narrower than the longest example, on either side.
    for total, longest in zip(totals, lengths.max(axis=0), strict=True):
        if longest:
            row_count = min(row_count, int(total // longest))

    if len(lengths) >= _MANY_EXAMPLES:
        # There is time for only one try. It takes fewer rows, since with more the fullest lies further above the mean.
        row_count = row_count // 2 if has_targets else row_count * 2 // 3
        rows, _ = balance(lengths, max(1, row_count))
        return rows

    best_cost = np.inf
    best_rows = np.zeros(len(lengths), dtype=np.int64)
    while row_count:
        rows, widths = balance(lengths, row_count)
        cost = float(row_cost(row_count, widths))
        if cost < best_cost:
            best_cost = cost
            best_rows = rows
        padding_share = 1 - totals.sum() / (row_count * widths.sum())
        if padding_share < _NEGLIGIBLE_PADDING:
            break
        row_count = row_count * 2 // 3
    return best_rows


def balance(lengths: np.ndarray, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Spread examples over `row_count` rows, evenly on both sides. Return each one's row, and the two widths."""
    members = _fill_greedily(lengths, row_count)

    # The table has the examples of each row. A free cell holds the index of an extra example of no length, and each
    # row has at least one free cell. Swapping an example with that one is a move.
    free = len(lengths)
    depth = 1 + max(map(len, members))
    table = np.array([row + [free] * (depth - len(row)) for row in members])
    side_count = 2 if lengths[:, 1].any() else 1
    side_lengths = np.zeros((side_count, free + 1), dtype=np.float32)
    side_lengths[:, :free] = lengths.T[:side_count]
    _even_out(side_lengths, table)

    rows = np.zeros(free + 1, dtype=np.int64)
    rows[table] = np.arange(row_count)[:, None]
    widths = np.zeros(2, dtype=np.int64)
    widths[:side_count] = side_lengths[:, table].sum(axis=2).max(axis=1)
    return rows[:free], widths


def _fill_greedily(lengths: np.ndarray, row_count: int) -> list[list[int]]:
    """Return the examples of each row. The longest go first, each to a row that is short where it is long."""
    order = np.argsort(-lengths.sum(axis=1), kind="stable")
    shares = lengths / np.maximum(lengths.sum(axis=0), 1)  # Each example's share of the tokens of each side.
    members: list[list[int]] = [[] for _ in range(row_count)]
    loads = np.zeros((row_count, 2))
    for index, share, length in zip(order.tolist(), shares[order], lengths[order].tolist(), strict=True):
        row = int(loads.dot(share).argmin())
        members[row].append(index)
        loads[row, 0] += length[0]
        loads[row, 1] += length[1]
    return members


def _even_out(side_lengths: np.ndarray, table: np.ndarray) -> None:
    """Swap examples between the fullest rows and others, in rounds of at most one swap for each row.

    Args:
        side_lengths: `[sides, examples]`: the tokens of each example.
        table: `[rows, depth]`: the examples of each row. It is changed in place.
    """
    depth = table.shape[1]
    max_pairs = max(1, _SWAPS_A_ROUND // depth**2)  # Two rows have `depth**2` possible swaps.
    for _ in range(_ROUNDS):
        cell_lengths = side_lengths.take(table, axis=1)  # [sides, rows, depth]
        loads = cell_lengths.sum(axis=2)  # [sides, rows]
        excess = loads - loads.mean(axis=1, keepdims=True)
        fullest = _fullest_rows(excess)[:max_pairs]
        if len(fullest) == 0:
            return
        full_rows, other_rows = _pair_rows(fullest, excess, max_pairs)

        # A swap shifts tokens from the full row to the other. Its gain is half of the fall in the sum of squared loads.
        given = cell_lengths.take(full_rows, axis=1)[..., None]
        received = cell_lengths.take(other_rows, axis=1)[:, :, None]
        shifts = given - received  # [sides, pairs, depth, depth]
        gaps = (loads.take(full_rows, axis=1) - loads.take(other_rows, axis=1))[..., None, None]
        gains = (shifts * (gaps - shifts)).sum(axis=0).reshape(len(full_rows), -1)  # [pairs, swaps]
        best_gains = gains.max(axis=1)
        helpful = np.argsort(-best_gains, kind="stable")[: np.count_nonzero(best_gains > 0)]
        if len(helpful) == 0:
            return
        best_swaps = gains.argmax(axis=1)
        _apply_swaps(table, full_rows[helpful], other_rows[helpful], best_swaps[helpful])


def _fullest_rows(excess: np.ndarray) -> np.ndarray:
    """Return the rows worth unloading, the fullest first. `excess` is `[sides, rows]`: each load less the mean."""
    row_excess = excess.max(axis=0)
    threshold = max(1, row_excess.max() / 3)
    return np.argsort(-row_excess, kind="stable")[: np.count_nonzero(row_excess >= threshold)]


def _pair_rows(fullest: np.ndarray, excess: np.ndarray, max_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Pair each of the fullest rows with rows that have room on the sides where it has too much."""
    surplus = excess.T[fullest].clip(min=0)
    clash = (surplus @ excess / excess.max()).astype(np.int16)  # NumPy sorts small integers in linear time.
    partners = np.argsort(clash, kind="stable")[:, : max_pairs // len(fullest)]
    return np.repeat(fullest, partners.shape[1]), partners.ravel()


def _apply_swaps(table: np.ndarray, full_rows: np.ndarray, other_rows: np.ndarray, swaps: np.ndarray) -> None:
    """Make the swaps in order, but skip one whose row has already changed, since its gain no longer holds."""
    depth = table.shape[1]
    changed_rows: set[int] = set()
    for full_row, other_row, swap in zip(full_rows.tolist(), other_rows.tolist(), swaps.tolist(), strict=True):
        if full_row in changed_rows or other_row in changed_rows:
            continue
        changed_rows |= {full_row, other_row}
        full_cell, other_cell = divmod(swap, depth)
        given = table[full_row, full_cell]
        table[full_row, full_cell] = table[other_row, other_cell]
        table[other_row, other_cell] = given
