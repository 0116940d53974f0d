import numpy as np
import pytest
import sklearn.metrics
import torch

from lit_models.metrics.label_sets import LabelSetScorer, best_threshold, probabilities_and_targets


def test_the_scores_are_scikit_learns_at_the_best_threshold():
    generator = torch.Generator().manual_seed(0)
    targets = torch.rand(300, 6, generator=generator) < torch.linspace(0.03, 0.5, 6)
    probabilities = (torch.randn(300, 6, generator=generator) + 2 * targets - 3).sigmoid().round(decimals=2)
    exact = probabilities.double().round(decimals=6)
    labels = list("abcdef")
    records = [
        {"probabilities": dict(zip(labels, row, strict=True)), "target": np.array(labels)[has_label].tolist()}
        for row, has_label in zip(exact.tolist(), targets.numpy(), strict=True)
    ]
    numbers = LabelSetScorer(labels, 0.5).numbers_of(records)
    scorer = LabelSetScorer(labels, best_threshold(*probabilities_and_targets(numbers)))
    scores = scorer.totals(numbers) | scorer.ranking_scores(numbers) | scorer.settings()
    macro = [sklearn.metrics.f1_score(targets, exact >= step / 100, average="macro") for step in range(1, 100)]
    assert scores["threshold"] < 0.4
    assert scores == pytest.approx(
        {
            "f1": max(macro),
            "micro_f1": sklearn.metrics.f1_score(targets, exact >= scores["threshold"], average="micro"),
            "average_precision": sklearn.metrics.average_precision_score(targets, exact),
            "threshold": (1 + np.argmax(macro)) / 100,
        }
    )
