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
_MOST_TOTALS = 2**22


def _blocks(sums: Any) -> Any:
    """Of a large split, the sums of random groups of examples. They vary as their examples do, for less work."""
    count = sums.shape[0]
    groups = np.random.default_rng(0).permutation(count) % _BLOCKS
    return sparse.csr_array((np.ones(count), (groups, np.arange(count)))) @ sums


def share_interval(right: int, count: int) -> list[float]:
    """Clopper and Pearson's, at 95%."""
    return [float(end) for end in stats.binomtest(right, count).proportion_ci()]


def _bootstrapped(scorer: Scorer, numbers: np.ndarray) -> dict[str, list[float]]:
    sums = scorer.sums(numbers)
    blocks, extremes = _blocks(sums), scorer.extremes(sums)
    weights = stats.expon.rvs(size=(_RESAMPLES, blocks.shape[0] + 1), random_state=np.random.default_rng(0))
    draws: list[list[dict[str, np.ndarray]]] = []
    for part in np.array_split(weights, min(_RESAMPLES, 1 + _RESAMPLES * sums.shape[1] // _MOST_TOTALS)):
        totals = part[:, 1:] @ blocks
        draws.append([scorer.scores(totals + part[:, :1] * extreme) for extreme in extremes])
    found = {}
    for name, value in scorer.totals(numbers).items():
        sides = [np.concatenate([each[name] for each in side]) for side in zip(*draws, strict=True)]
        lows, highs = np.quantile(sides, [0.025, 0.975], axis=1)
        found[name] = [float(min(value, *lows)), float(max(value, *highs))]
    return found


def intervals(scorer: Scorer, numbers: np.ndarray) -> dict[str, list[float]]:
    """The low and the high end for each score, at 95%."""
    exact = {name: share_interval(int(hits.sum()), len(hits)) for name, hits in scorer.hits(numbers).items()}
    return _bootstrapped(scorer, numbers) | exact


def paired_p_value(scorer: Scorer, first: Any, second: Any) -> float:
    """How often chance gives as large a gap in the first score, from the `sums` of two models on the same examples.

    Each example's two results are swapped at random. For right and wrong answers that is McNemar's test.
    """
    changes = sparse.csr_array(second - first)
    if not len(changed := np.flatnonzero(abs(changes).sum(axis=1))):
        return 1.0
    ours, theirs = (np.asarray(each.sum(axis=0), dtype=float).ravel() for each in (first, second))
    blocks = _blocks(changes[changed])

    def gap(signs: np.ndarray, axis: int) -> np.ndarray:
        moved = (np.atleast_2d(signs)[:, : blocks.shape[0]] < 0) @ blocks
        before, after = (scorer.scores(totals)[scorer.names[0]] for totals in (ours + moved, theirs - moved))
        return (after - before).round(12).reshape(signs.shape[:-1])

    signs = np.ones(max(2, blocks.shape[0]))  # scipy takes no fewer.
    batch, seed = max(1, _MOST_TOTALS // len(ours)), np.random.default_rng(0)
    options = {"permutation_type": "samples", "vectorized": True, "n_resamples": _PERMUTATIONS, "batch": batch}
    return float(stats.permutation_test((signs,), gap, rng=seed, **options).pvalue)
