from collections import Counter

import pytest

from lit_models.panels.confusion import class_scores


def test_class_scores_count_a_class_that_is_only_predicted():
    scores = class_scores(Counter({("a", "a"): 3, ("a", "b"): 1, ("c", "a"): 2}))
    assert scores == [["b", 0, 0, 0, 0], ["c", 2, 0, 0, 0], ["a", 4, 0.6, 0.75, pytest.approx(2 / 3)]]
