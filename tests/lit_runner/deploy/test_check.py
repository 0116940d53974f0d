import numpy as np

from datamodules import ClassificationDataModule
from lit_models import BertClassifier
from lit_runner.deploy.check import Check
from tests.datamodules.encoding.test_windows import text


def test_the_training_rows_of_a_run_with_folds_are_read_in_the_windows_of_their_template(models):
    rows = [{"question": "which", "context": text(100, seed=seed), "label": "ab"[seed]} for seed in range(2)]
    module = BertClassifier(models["bert"])
    template = "q: {question} c: {context}"
    data = ClassificationDataModule(train=rows, target_column="label", input_template=template, max_input_length=64)
    data.hold_out.is_left_to_folds = True
    data.prepare(module, "fit")
    data.splits.validate_on_training_rows()

    examples = data.splits["val"].examples.take(np.arange(2), epoch=0)
    expected = [window.input_ids.tolist() for example in examples for window in example.windows]
    encoded = module.handler.encode(Check(module, data, cross_validated={}).texts)
    assert len(expected) > len(rows)
    assert sorted(window.ids for row in encoded for window in row.windows) == sorted(expected)
