import numpy as np
import pytest
from scipy import special

from lit_models.metrics.calibration import calibration_error, fit_temperature, threshold_table


def test_the_temperature_undoes_overconfidence_and_few_right_answers_give_no_certainty():
    random = np.random.default_rng(0)
    logits = 3 * random.normal(size=(5000, 6))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    temperature = fit_temperature(4 * logits, labels)
    assert temperature == pytest.approx(4, rel=0.05)
    before, after = (special.softmax(4 * logits / each, axis=1).max(axis=1) for each in (1, temperature))
    right = logits.argmax(axis=1) == labels
    assert calibration_error(after, right) < 0.02 < 0.15 < calibration_error(before, right)
    assert all(high >= threshold for threshold, _, _, (_, high) in threshold_table(after, right))
    sure = np.array([[2.0, 0]] * 11)
    assert special.expit(2 / fit_temperature(sure, np.zeros(11, int))) == pytest.approx(12 / 13, abs=1e-3)
