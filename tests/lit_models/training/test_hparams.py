import pytest

from lit_models import (
    T5MLM,
    ModelError,
)
from tests.lit_models.habits import NAMES, Plain, assert_same_weights, classifier, data, fit, in_our_order
from tests.support import trainer


@pytest.mark.parametrize("how", ["hparams", "attribute"])
def test_a_rate_that_is_set_after_construction_is_used(models, how):
    ours = classifier(models, label_names=NAMES)
    plain, batches = Plain(ours), in_our_order(ours)
    (ours.hparams if how == "hparams" else ours).lr = 0.01
    plain.lr = 0.01
    fit(ours, data(), max_epochs=1)
    fit(plain, batches, max_epochs=1)
    assert_same_weights(ours, plain, 1e-4)
    ours.hparams.dropout = 0.5
    with pytest.raises(ModelError, match="dropout cannot change"):
        fit(ours, data())


def test_a_heads_options_cannot_change_and_the_examples_for_specialization_can(models):
    ours = classifier(models)
    ours.hparams.top_k = 2
    with pytest.raises(ModelError, match="top_k cannot change"):
        fit(ours, data())
    (module := T5MLM(models["t5"])).hparams.specialization_examples = 0
    module.trainer = trainer()
    module.setup("validate")
    assert module.head_meter is None
