"""How far a score may lie from that on all data of its kind, and whether two models differ by more than chance.

A share of right answers has Clopper and Pearson's exact interval. Every other score has a Bayesian bootstrap with
one made-up example added: all wrong for one end, and all right for the other. For a share that is the same interval
(Gaffke, 2005). A plain bootstrap would give 11 right of 11 an interval of no width.
"""

from typing import Any

import numpy as np
from scipy import sparse, stats

from lit_models.metrics.scorer import Scorer

_RESAMPLES = 1000
_PERMUTATIONS = 4999
_BLOCKS = 500
_MAX_TOTALS = 2**22


def _block_sums(sums: Any) -> Any:
    """Add up the examples in at most `_BLOCKS` random groups. The groups vary as their examples do, for less work."""
    count = sums.shape[0]
    groups = np.random.default_rng(0).permutation(count) % _BLOCKS
    membership = sparse.csr_array((np.ones(count), (groups, np.arange(count))))
    return membership @ sums


def share_interval(right: int, count: int) -> list[float]:
    """Return Clopper and Pearson's 95% interval for a share of right answers."""
    return [float(end) for end in stats.binomtest(right, count).proportion_ci()]


def _bootstrap_intervals(scorer: Scorer, numbers: np.ndarray) -> dict[str, list[float]]:
    sums = scorer.sums(numbers)
    blocks = _block_sums(sums)
    # In each resample, the first weight is that of the made-up example.
    weights = stats.expon.rvs(size=(_RESAMPLES, 1 + blocks.shape[0]), random_state=np.random.default_rng(0))
    chunk_count = min(_RESAMPLES, 1 + _RESAMPLES * sums.shape[1] // _MAX_TOTALS)
    all_wrong, all_right = scorer.extremes(sums)
    with_wrong = []
    with_right = []
    for chunk in np.array_split(weights, chunk_count):
        totals = chunk[:, 1:] @ blocks
        with_wrong.append(scorer.scores(totals + chunk[:, :1] * all_wrong))
        with_right.append(scorer.scores(totals + chunk[:, :1] * all_right))

    by_name = {}
    for name, value in scorer.totals(numbers).items():
        resampled = [np.concatenate([scores[name] for scores in chunks]) for chunks in (with_wrong, with_right)]
        lows, highs = np.quantile(resampled, [0.025, 0.975], axis=1)
        by_name[name] = [float(min(value, *lows)), float(max(value, *highs))]
    return by_name


def intervals(scorer: Scorer, numbers: np.ndarray) -> dict[str, list[float]]:
    """Return the low and the high end of each score's 95% interval."""
    exact = {name: share_interval(int(hits.sum()), len(hits)) for name, hits in scorer.hits(numbers).items()}
    return _bootstrap_intervals(scorer, numbers) | exact


def paired_p_value(scorer: Scorer, first: Any, second: Any) -> float:
    """Return how often chance gives as large a gap in the first score as two models have on the same examples.

    `first` and `second` are the models' `sums`. Each example's two results are swapped at random. For right and wrong
    answers that is McNemar's test.
    """
    changes = sparse.csr_array(second - first)
    changed_rows = np.flatnonzero(abs(changes).sum(axis=1))
    if len(changed_rows) == 0:
        return 1.0
    first_totals = np.asarray(first.sum(axis=0), dtype=float).ravel()
    second_totals = np.asarray(second.sum(axis=0), dtype=float).ravel()
    blocks = _block_sums(changes[changed_rows])
    block_count = blocks.shape[0]
    name = scorer.names[0]

    def gap(signs: np.ndarray, axis: int) -> np.ndarray:
        """Return the gap between the models when the blocks with a negative sign are swapped."""
        is_swapped = np.atleast_2d(signs)[:, :block_count] < 0
        moved = is_swapped @ blocks
        difference = scorer.scores(second_totals - moved)[name] - scorer.scores(first_totals + moved)[name]
        return difference.round(12).reshape(signs.shape[:-1])

    result = stats.permutation_test(
        (np.ones(max(2, block_count)),),  # scipy takes no fewer than two.
        gap,
        permutation_type="samples",
        vectorized=True,
        n_resamples=_PERMUTATIONS,
        batch=max(1, _MAX_TOTALS // len(first_totals)),
        rng=np.random.default_rng(0),
    )
    return float(result.pvalue)
