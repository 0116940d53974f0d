"""A run that starts from a trained head keeps the weights of the labels that it knows, by their names."""

import pytest
import torch

from datamodules import ClassificationDataModule, MultiLabelDataModule, TaggingDataModule
from lit_models import BertClassifier, MultiLabelClassifier, Tagger
from lit_models.heads.scale import last_layer
from tests.support import trainer, write_csv, write_tags


def rows_by_name(module):
    layer = last_layer(module.model)
    return dict(zip(module.label_names, torch.column_stack([layer.weight, layer.bias]).tolist(), strict=True))


def saved_base(cls, models, names):
    base = cls(models["bert"], label_names=names)
    torch.nn.init.normal_(last_layer(base.model).bias)
    base.head.load_state({"temperature": 2.0, "threshold": 0.3})
    base.save_pretrained("base")
    return rows_by_name(base)


def fitted(module, data_class, labels):
    rows = [(word, label) for word, label in zip(("river", "bank", "water"), labels, strict=False) for _ in range(8)]
    source = write_csv("rows.csv", [("text", "label"), *rows])
    if data_class is TaggingDataModule:
        source = write_tags("rows.jsonl", [(f"the {word}", f"O {label}") for word, label in rows])
    trainer(max_steps=1).fit(module, data_class(train=source, val_fraction=0))
    return rows_by_name(module)


@pytest.mark.parametrize("fit_head", [False, True])
@pytest.mark.parametrize(
    ("cls", "data_class", "old", "new"),
    [
        (BertClassifier, ClassificationDataModule, ["z", "gone", "m"], ["a", "m", "z"]),
        (MultiLabelClassifier, MultiLabelDataModule, ["z", "m"], ["a", "m", "z"]),
        (Tagger, TaggingDataModule, ["B-Z", "B-M", "O"], ["B-A", "B-M", "B-Z"]),
    ],
)
def test_known_labels_keep_their_weights_beside_a_new_one(models, caplog, cls, data_class, old, new, fit_head):
    before = saved_base(cls, models, old)
    after = fitted(cls("base", lr=0.0, fit_head=fit_head), data_class, new)
    for name in set(old) - {"gone"}:
        assert after[name] == pytest.approx(before[name], abs=1e-6)
    assert after[new[0]] not in before.values()
    assert f"New: {new[0]}." in caplog.text


def test_a_fitted_head_learns_the_new_class_against_the_kept_ones(models):
    saved_base(BertClassifier, models, ["z", "m"])
    module = BertClassifier("base", lr=0.0, fit_head=True)
    fitted(module, ClassificationDataModule, ["a", "m", "z"])
    predictions = [record["prediction"] for record in module.predict_texts(["river", "bank", "water"])]
    assert [prediction == "a" for prediction in predictions] == [True, False, False]


@pytest.mark.parametrize("options", [{"label_names": ["m", "z", "x"]}, {}, {"lora_rank": 2}], ids=str)
def test_another_order_or_fewer_classes_keep_all_weights(models, options):
    before = saved_base(BertClassifier, models, ["z", "x", "m"])
    module = BertClassifier("base", lr=0.0, **options)
    assert module.model.num_labels == 3  # The model may be built before the data has named the classes.
    after = fitted(module, ClassificationDataModule, ["m", "z"])
    assert list(after) == options.get("label_names", ["m", "z"])
    assert after == {name: pytest.approx(before[name], abs=1e-6) for name in after}
