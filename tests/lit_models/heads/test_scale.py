import pytest
import transformers as hf

from datamodules import RegressionDataModule
from lit_models import Regressor
from tests.lit_models.prices import table
from tests.support import trainer


def test_the_scale_goes_into_the_head_of_a_model_that_lists_its_body_last(models):
    data = RegressionDataModule(train=table("train.csv", [100, 200, 300, 900]), val_fraction=0)
    trainer(max_steps=1).fit(module := Regressor(models["xlm-roberta"]), data)
    module.save_pretrained("saved")
    plain = hf.AutoModelForSequenceClassification.from_pretrained("saved")
    (record,) = module.predict_texts(["the cat"])
    assert plain(**module.tokenizer("the cat", return_tensors="pt")).logits.item() == pytest.approx(
        record["prediction"], rel=1e-4
    )
