import random

import pytest
import seqeval.metrics

from lit_models.metrics.entities import EntityScorer


@pytest.mark.parametrize("prefixes", ["BI", "I", "BIES"])
def test_entity_scores_are_seqevals_also_for_tags_in_a_wrong_order(prefixes):
    names, draw = (
        ["O", "O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "creative-work"))],
        random.Random(0),
    )
    actual = [draw.choices(names, k=draw.randint(1, 9)) for _ in range(200)]
    predicted = [[tag if draw.random() < 0.7 else draw.choice(names) for tag in tags] for tags in actual]
    scorer = EntityScorer(names)
    numbers = scorer.numbers_of([{"prediction": a, "target": b} for a, b in zip(predicted, actual, strict=True)])
    theirs = {
        name: getattr(seqeval.metrics, f"{name}_score")(actual, predicted) for name in ("f1", "precision", "recall")
    }
    assert scorer.totals(numbers) == pytest.approx(theirs | {"acc": seqeval.metrics.accuracy_score(actual, predicted)})
