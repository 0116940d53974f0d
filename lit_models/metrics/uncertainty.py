"""How far a score may lie from that on all data of its kind, and whether two models differ by more than chance.

A share of right answers has Clopper and Pearson's exact interval. Every other score has a Bayesian bootstrap with
one made-up example added: all wrong for one end, and all right for the other. For a share that is the same interval
(Gaffke, 2005). A plain bootstrap would give 11 right of 11 an interval of no width.

Examples of one group, such as one customer's, tend to be right or wrong together. Each group is therefore resampled
and swapped as a whole, and the made-up example becomes a made-up group. `groups` numbers each example's group from 0.
"""

from typing import Any

import numpy as np
from scipy import sparse, stats

from lit_models.metrics.scorer import Scorer

_RESAMPLES = 1000
_PAIRED_RESAMPLES = 10_000
"""A finding hangs on whether an end is past 0, so it needs more."""
_PERMUTATIONS = 4999
_BLOCKS = 500
_MAX_TOTALS = 2**22


def _group_sums(sums: Any, groups: np.ndarray | None) -> Any:
    """Add up the rows of each group."""
    if groups is None:
        return sums
    groups = np.unique(groups, return_inverse=True)[1]  # A part of a table may have left some numbers unused.
    membership = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    return membership @ sums


def _block_sums(sums: Any) -> Any:
    """Add up the rows in at most `_BLOCKS` random blocks. The blocks vary as their rows do, for less work."""
    return _group_sums(sums, np.random.default_rng(0).permutation(sums.shape[0]) % _BLOCKS)


def _usual_group_size(groups: np.ndarray | None) -> float:
    """Return the size of an example's group, on average over the examples."""
    return 1.0 if groups is None else float(np.bincount(groups)[groups].mean())


def share_interval(right: int, count: int) -> list[float]:
    """Return Clopper and Pearson's 95% interval for a share of right answers."""
    return [float(end) for end in stats.binomtest(right, count).proportion_ci()]


def _resampled_scores(
    scorer: Scorer, sums: Any, groups: np.ndarray | None, made_up: np.ndarray, count: int = _RESAMPLES
) -> list[dict[str, np.ndarray]]:
    """Return the scores of all resamples, once with each row of `made_up` added. The weights are always the same."""
    blocks = _block_sums(_group_sums(sums, groups))
    # In each resample, the first weight is that of the made-up example.
    weights = stats.expon.rvs(size=(count, 1 + blocks.shape[0]), random_state=np.random.default_rng(0))
    chunk_count = min(count, 1 + count * sums.shape[1] // _MAX_TOTALS)
    made_up = made_up * _usual_group_size(groups)
    by_example: list[list[dict[str, np.ndarray]]] = [[] for _ in made_up]
    for chunk in np.array_split(weights, chunk_count):
        totals = chunk[:, 1:] @ blocks
        for chunks, example in zip(by_example, made_up, strict=True):
            chunks.append(scorer.scores(totals + chunk[:, :1] * example))
    return [{name: np.concatenate([scores[name] for scores in chunks]) for name in chunks[0]} for chunks in by_example]


def _interval_around(value: float, resampled: list[np.ndarray]) -> list[float]:
    lows, highs = np.quantile(resampled, [0.025, 0.975], axis=1)
    return [float(min(value, *lows)), float(max(value, *highs))]


def _bootstrap_intervals(scorer: Scorer, numbers: np.ndarray, groups: np.ndarray | None) -> dict[str, list[float]]:
    sums = scorer.sums(numbers)
    with_wrong, with_right = _resampled_scores(scorer, sums, groups, scorer.extremes(sums))
    totals = scorer.totals(numbers)
    return {name: _interval_around(value, [with_wrong[name], with_right[name]]) for name, value in totals.items()}


class _ShareScorer(Scorer):
    """Scores examples whose one number says whether they are right."""

    names = ("share",)


def interval_of_hits(hits: np.ndarray, groups: np.ndarray | None) -> list[float]:
    """Return the 95% interval for the share of examples that are right."""
    if _usual_group_size(groups) == 1:
        return share_interval(int(hits.sum()), len(hits))
    return _bootstrap_intervals(_ShareScorer(), hits[:, None].astype(float), groups)["share"]


def intervals(scorer: Scorer, numbers: np.ndarray, groups: np.ndarray | None = None) -> dict[str, list[float]]:
    """Return the low and the high end of each score's 95% interval."""
    of_shares = {name: interval_of_hits(hits, groups) for name, hits in scorer.hits(numbers).items()}
    return _bootstrap_intervals(scorer, numbers, groups) | of_shares


def paired_interval(
    scorer: Scorer, first: np.ndarray, second: np.ndarray, groups: np.ndarray | None = None
) -> list[float]:
    """Return the 95% interval of the second model's first score less the first model's, from their `numbers`.

    Both are resampled with the same weights. For one end, the made-up example is one that only the first model gets
    right, and for the other end only the second. For accuracy, the interval then leaves out 0 where McNemar's test
    finds a difference. An error has no bound, so there the made-up example is a copy of that with the widest gap.
    """
    name = scorer.names[0]
    if name in scorer.yes_or_no:
        first_hits, second_hits = (scorer.hits(numbers)[name][:, None].astype(float) for numbers in (first, second))
        return paired_interval(_ShareScorer(), first_hits, second_hits, groups)
    first_sums = scorer.sums(first)
    second_sums = scorer.sums(second)
    if name in scorer.errors:
        widest = abs(scorer.by_example(second) - scorer.by_example(first)).argmax()
        made_up = np.array([first_sums[widest], second_sums[widest]])
    else:
        made_up = scorer.extremes((first_sums + second_sums) / 2)
    of_first = _resampled_scores(scorer, first_sums, groups, made_up, _PAIRED_RESAMPLES)
    of_second = _resampled_scores(scorer, second_sums, groups, made_up[::-1], _PAIRED_RESAMPLES)
    differences = [after[name] - before[name] for before, after in zip(of_first, of_second, strict=True)]
    return _interval_around(scorer.totals(second)[name] - scorer.totals(first)[name], differences)


def rounding_unit(scorer: Scorer, name: str, score: float) -> float:
    """Return what to divide a gap in a score by, before its noise is rounded away. An error may be of any size."""
    return score if name in scorer.errors and 0 < score < 1 else 1.0


def paired_p_value(
    scorer: Scorer, first: Any, second: Any, groups: np.ndarray | None = None, name: str | None = None
) -> float:
    """Return how often chance gives as large a gap in a score as two models have on the same examples.

    `first` and `second` are the models' `sums`. Each example's two results are swapped at random. For right and wrong
    answers that is McNemar's test. `name` is that of the score, and by default the scorer's first.
    """
    changes = sparse.csr_array(_group_sums(second - first, groups))
    changed_rows = np.flatnonzero(abs(changes).sum(axis=1))
    if len(changed_rows) == 0:
        return 1.0
    first_totals = np.asarray(first.sum(axis=0), dtype=float).ravel()
    second_totals = np.asarray(second.sum(axis=0), dtype=float).ravel()
    blocks = _block_sums(changes[changed_rows])
    block_count = blocks.shape[0]
    name = name or scorer.names[0]
    unit = rounding_unit(scorer, name, scorer.scores(first_totals[None])[name][0])

    def gap(signs: np.ndarray, axis: int) -> np.ndarray:
        """Return the gap between the models when the blocks with a negative sign are swapped."""
        is_swapped = np.atleast_2d(signs)[:, :block_count] < 0
        moved = is_swapped @ blocks
        difference = scorer.scores(second_totals - moved)[name] - scorer.scores(first_totals + moved)[name]
        return (difference / unit).round(12).reshape(signs.shape[:-1])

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
