import pytest

from datamodules import QnADataModule
from lit_models import (
    ModelError,
    T5QnA,
)
from tests.lit_models.habits import NAMES, TEXTS, classifier, data, fit
from tests.support import trainer


def test_texts_get_the_records_of_predict_and_leave_the_module_as_it_was(models, caplog):
    module, texts = classifier(models), [*TEXTS[:5], "", "the sea " * 99]
    with pytest.raises(ModelError, match="no head that is trained"):
        classifier(models, label_names=NAMES).predict_texts(texts)
    fit(module, source := data(predict=texts, long_inputs="truncate"))
    expected = [record for batch in trainer().predict(module, source) for record in batch]
    caplog.clear()
    for ours, theirs in zip(module.predict_texts(texts, batch_size=3), expected, strict=True):
        assert ours | {"index": theirs["index"]} == pytest.approx(theirs, abs=1e-5)
    assert "1 of 7 inputs are truncated" in caplog.text
    assert all(each.training for each in module.modules())
    assert module.predict_texts([]) == []
    for wrong, cause in (
        [["a", None], "Input 1 is None"],
        [[("a", "b")], "takes texts"],
        [{"text": ["a"]}, "no table"],
    ):
        with pytest.raises(ModelError, match=cause):
            module.predict_texts(wrong)
    with pytest.raises(ModelError, match="predict_texts"):
        module(texts)


def test_a_model_folder_brings_its_prefix_to_predict_texts(models):
    module = T5QnA(models["t5"], lr=0.01)
    fit(module, QnADataModule(train={"input": TEXTS, "target": TEXTS}, prefix="the sea: ", max_target_length=5))
    module.save_pretrained("saved")
    again, seen = T5QnA("saved"), []
    again.model.encoder.register_forward_pre_hook(
        lambda _, __, given: seen.append(given["input_ids"]), with_kwargs=True
    )
    assert again.predict_texts("question 1") == module.predict_texts(["question 1"])
    assert again.tokenizer.decode(seen[0][0]).startswith("the sea: question 1")
