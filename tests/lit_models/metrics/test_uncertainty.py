"""Intervals and paired tests, on simulated data whose truth is known."""

import numpy as np
import pytest
from scipy import special, stats

from lit_models.metrics import uncertainty
from lit_models.metrics.classes import ClassScorer
from lit_models.metrics.entities import EntityScorer
from lit_models.metrics.label_sets import LabelSetScorer
from lit_models.metrics.loss import LossScorer
from lit_models.metrics.numbers import NumberScorer
from lit_models.metrics.rouge import RougeScorer
from lit_models.metrics.translation import TranslationScorer
from lit_models.metrics.uncertainty import intervals, paired_interval, paired_p_value, share_interval
from tests.tiny import LINES


def classes(random, size, right=0.9):
    actual = random.choice(5, size, p=[0.5, 0.25, 0.13, 0.07, 0.05])
    is_right = random.random(size) < right - 0.05 * actual
    return np.column_stack([np.where(is_right, actual, random.integers(0, 5, size)), actual])


def label_sets(random, size):
    actual = random.random((size, 4)) < [0.5, 0.3, 0.2, 0.1]
    return special.expit(3 * actual - 2 + random.normal(size=actual.shape)).round(6) + 2 * actual


def numbers(random, size):
    targets = random.normal(size=size)
    return np.column_stack([targets + 0.4 * random.standard_t(5, size), targets])


def entities(random, size):
    actual, words = random.poisson(1, size), random.integers(10, 30, size)
    right, invented = random.binomial(actual, 0.8), random.poisson(0.1, size)
    return np.column_stack([right, right + invented, actual, words - actual + right - invented, words, words - actual])


def losses(random, size):
    labels = random.integers(1, 20, size)
    return np.column_stack([labels * random.lognormal(0, 1, size), labels])


def translations(random, size):
    def damaged(line):
        kept = random.beta(5, 2)
        return {
            "target": line,
            "prediction": " ".join(each if random.random() < kept else "x" for each in line.split()),
        }

    return np.array([TranslationScorer().numbers(damaged(str(line))) for line in random.choice(LINES, min(size, 600))])


POPULATIONS = {
    "classes": (ClassScorer("abcde"), classes),
    "label sets": (LabelSetScorer("abcd", 0.4), label_sets),
    "numbers": (NumberScorer(), numbers),
    "entities": (EntityScorer(), entities),
    "means": (RougeScorer(), lambda random, size: random.beta([0.3, 2, 8], [3, 2, 0.3], (size, 3))),
    "losses": (LossScorer(), losses),
    "translations": (TranslationScorer(), translations),
}


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize("size", [11, 150])
def test_an_interval_holds_the_true_score_19_times_in_20(name, size, monkeypatch):
    monkeypatch.setattr(uncertainty, "_RESAMPLES", 120 if name == "translations" else 300)
    (scorer, draw), random = POPULATIONS[name], np.random.default_rng(0)
    population = draw(random, 50_000)
    found = [intervals(scorer, random.choice(population, size)) for _ in range(150)]
    for score in scorer.names:
        truth, (lows, highs) = scorer.totals(population)[score], np.array([each[score] for each in found]).T
        assert np.mean((lows <= truth) & (truth <= highs)) >= 0.92, score
        # And not by being far wider than the scores are spread. These tags lack the wholly wrong text that may come.
        if size > 100 and (name, score) != ("entities", "acc"):
            spread = np.std([scorer.totals(random.choice(population, size))[score] for _ in range(60)])
            assert np.mean(highs - lows) < 2.2 * 3.92 * spread, score


def test_11_right_of_11_leave_room_for_doubt():
    perfect = np.array([[0, 0]] * 7 + [[1, 1]] * 4)
    assert intervals(ClassScorer("ab"), perfect)["acc"] == pytest.approx([0.7151, 1], abs=1e-4)
    assert ClassScorer("abc").rare_classes(perfect) == ["b"]
    assert intervals(ClassScorer("ab"), perfect)["f1"][0] < 0.75
    assert intervals(RougeScorer(), np.ones((11, 3)))["rouge1"] == pytest.approx([0.7151, 1], abs=0.03)


def test_a_large_sorted_split_has_the_exact_interval_though_it_is_resampled_in_blocks():
    hits = np.repeat([[0.0] * 3, [1.0] * 3], [2000, 18_000], axis=0)
    assert intervals(RougeScorer(), hits)["rouge1"] == pytest.approx(share_interval(18_000, 20_000), abs=6e-4)


@pytest.mark.parametrize(("better", "worse"), [(0, 0), (1, 0), (9, 1), (40, 25), (700, 620)])
def test_for_accuracy_the_paired_test_is_mcnemars(better, worse):
    first, second = (
        np.repeat([[0, 0], *rows], [50, better, worse], axis=0) for rows in ([[1, 0], [0, 0]], [[0, 0], [1, 0]])
    )
    scorer, expected = ClassScorer("ab"), stats.binomtest(better, better + worse).pvalue if better else 1
    assert paired_p_value(scorer, scorer.sums(first), scorer.sums(second)) == pytest.approx(expected, abs=0.02)


def test_models_that_are_as_good_seldom_seem_to_differ_and_a_better_one_does(monkeypatch):
    monkeypatch.setattr(uncertainty, "_PERMUTATIONS", 299)
    scorer, random = NumberScorer(), np.random.default_rng(0)

    def p_value(gain):
        first, second = numbers(random, 60), numbers(random, 60)
        second = np.column_stack([first[:, 1] + np.diff(second)[:, 0] / gain, first[:, 1]])
        return paired_p_value(scorer, scorer.sums(first), scorer.sums(second))

    assert np.mean([p_value(1) < 0.05 for _ in range(200)]) < 0.09
    assert p_value(2) < 0.05


def grouped_hits(random, group_count, has_even_sizes):
    """Return whether each example is right, and its group. Groups differ much, and 0.8 of all examples are right."""
    sizes = np.full(group_count, 8) if has_even_sizes else random.geometric(1 / 8, group_count)
    groups = np.repeat(np.arange(group_count), sizes)
    return random.random(len(groups)) < random.beta(0.8, 0.2, group_count)[groups], groups


@pytest.mark.parametrize("group_count", [3, 40])
@pytest.mark.parametrize("has_even_sizes", [True, False])
def test_an_interval_over_groups_holds_the_true_score_where_one_over_rows_does_not(group_count, has_even_sizes):
    random = np.random.default_rng(0)
    by_group = by_row = 0
    for _ in range(100):
        hits, groups = grouped_hits(random, group_count, has_even_sizes)
        low, high = uncertainty.interval_of_hits(hits, groups)
        by_group += low <= 0.8 <= high
        low, high = share_interval(int(hits.sum()), len(hits))
        by_row += low <= 0.8 <= high
    assert by_group >= 95 and by_row < 80


def test_groups_that_are_right_or_wrong_as_a_whole_count_as_one_example_each():
    groups = np.repeat(np.arange(20), 10)
    assert uncertainty.interval_of_hits(groups < 15, groups) == pytest.approx(share_interval(15, 20), abs=0.02)
    assert uncertainty.interval_of_hits(np.arange(20) < 15, np.arange(20)) == share_interval(15, 20)


def test_a_paired_test_of_errors_is_the_same_in_any_unit():
    scorer = NumberScorer()
    targets = np.arange(12.0)
    worse, better = (np.column_stack([targets + error, targets]) for error in (2, 1))
    for unit in (1, 1e-15):
        assert paired_p_value(scorer, scorer.sums(unit * worse), scorer.sums(unit * better)) < 0.01


def test_a_paired_test_swaps_whole_groups():
    scorer = ClassScorer("ab")
    groups = np.repeat(np.arange(10), 20)
    first = scorer.sums(np.column_stack([groups < 3, np.zeros(200)]))
    second = scorer.sums(np.zeros((200, 2)))
    assert paired_p_value(scorer, first, second) < 0.001
    assert paired_p_value(scorer, first, second, groups) == pytest.approx(2 / 2**3)


@pytest.mark.parametrize("name", POPULATIONS)
def test_repeating_each_example_within_its_group_leaves_every_interval_as_it_is(name):
    scorer, draw = POPULATIONS[name]
    numbers = draw(np.random.default_rng(0), 30)
    groups = np.repeat(np.arange(30), 4)
    repeated = intervals(scorer, numbers[groups], groups)
    for score, interval in intervals(scorer, numbers).items():
        assert repeated[score] == pytest.approx(interval, rel=0.06, abs=0.02)


@pytest.mark.parametrize(("gained", "lost"), [(0, 0), (5, 0), (6, 0), (10, 1), (12, 7), (3, 15)])
def test_the_paired_interval_of_accuracy_leaves_out_zero_where_mcnemar_finds_a_difference(gained, lost):
    first = np.array([[1, 0]] * gained + [[0, 0]] * lost + [[1, 1]] * 50)
    second = np.array([[0, 0]] * gained + [[1, 0]] * lost + [[1, 1]] * 50)
    low, high = paired_interval(ClassScorer(list("abcdefgh")), first, second)
    assert low < (gained - lost) / len(first) < high
    is_found = gained + lost > 0 and stats.binomtest(gained, gained + lost).pvalue < 0.05
    assert (low > 0 or high < 0) == is_found


def test_the_paired_interval_of_an_error_holds_the_truth_and_finds_a_real_gap():
    random = np.random.default_rng(0)
    ends = []
    for _ in range(40):
        targets, shared, own_first, own_second = random.normal(size=(4, 150))
        first = np.column_stack([targets + 0.8 * shared + 0.6 * own_first, targets])
        second = np.column_stack([targets + 0.7 * (0.8 * shared + 0.6 * own_second), targets])
        ends.append(paired_interval(NumberScorer(), first, second))
    lows, highs = np.array(ends).T
    assert np.mean((lows < -0.3) & (highs > -0.3)) >= 0.9
    assert np.mean(highs < 0) >= 0.9
