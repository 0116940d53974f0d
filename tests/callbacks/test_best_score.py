import math

import numpy as np
import pytest

from callbacks.best_score import Score


def test_ties_go_to_the_lower_loss():
    assert Score(2, "eval_acc", 0.5, 1.0).beats(Score(1, "eval_acc", 0.5, 1.1))
    assert not Score(2, "eval_acc", 0.5, 1.2).beats(Score(1, "eval_acc", 0.5, 1.1))
    assert not Score(2, "eval_acc", 0.4, 0.1).beats(Score(1, "eval_acc", 0.5, 1.1))
    assert Score(2, "eval_loss", 0.4, 0.4).beats(Score(1, "eval_loss", 0.5, 0.5))


def test_a_validation_replaces_the_training_loss_that_an_older_release_took_for_the_best():
    stored = Score(10, "train_epoch_loss", 1.7, 1.7)
    assert Score(50, "eval_acc", 0.3, 1.0).beats(stored, "max")
    assert not stored.beats(Score(5, "eval_acc", 0.3, 1.0), "min")


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("value", [2 / 3, 0.7])  # float32 rounds the first up, and the second down.
def test_a_score_ties_with_its_own_value_in_float32(mode, value):
    stored = Score(1, "eval_f1", float(np.float32(value)), loss=1.0)
    assert stored.value != value
    assert Score(2, "eval_f1", value, loss=0.9).beats(stored, mode)
    assert not Score(2, "eval_f1", value, loss=1.0).beats(stored, mode)
    assert not Score(2, "eval_f1", value, loss=1.1).beats(stored, mode)


def test_a_small_real_difference_is_no_tie():
    stored = Score(1, "eval_acc", 0.5, loss=1.0)
    assert Score(2, "eval_acc", 0.50001, loss=2.0).beats(stored, "max")
    assert not Score(2, "eval_acc", 0.49999, loss=0.5).beats(stored, "max")
    assert not Score(2, "eval_acc", math.nan, loss=0.5).beats(stored, "max")
