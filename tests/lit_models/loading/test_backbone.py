import math
import shutil
from pathlib import Path

import pytest
import transformers as hf

from datamodules import SpanCorruptionDataModule
from lit_models import T5MLM, ModelError, T5QnA
from tests.lit_models.loading.helpers import V1_1
from tests.support import trainer


@pytest.mark.parametrize("overrides", [{}, V1_1])
def test_a_t5_from_scratch_starts_from_a_sound_loss(models, overrides):
    hf.T5Config(d_model=512, num_layers=2).to_json_file("architecture.json")
    module = T5MLM("architecture.json", from_scratch=True, tokenizer=models["t5"], config_overrides=overrides)
    data = SpanCorruptionDataModule(val="sample:mlm", max_input_length=32, max_val_examples=8)
    (scores,) = trainer().validate(module, data, verbose=False)
    assert module.model.config.vocab_size == len(module.tokenizer)
    assert scores["eval_loss"] < 2 * math.log(len(module.tokenizer))
    assert scores["eval_specialization_metric"] == pytest.approx(1, abs=0.05)
    assert hasattr(module.model.encoder.block[0].layer[1].DenseReluDense, "wi_0") == bool(overrides)


def test_what_does_not_fit_the_weights_is_refused(models):
    Path("weights").mkdir()
    shutil.copy(Path(models["t5"], "config.json"), "weights")
    for message, module in (
        ("does not fit the model's", T5QnA(models["byt5"], tokenizer=models["t5"])),
        ("trained on another", T5QnA(models["t5"], tokenizer=models["byt5"])),
        ("vocab_size", T5QnA(models["t5"], from_scratch=True, config_overrides={"vocab_size": 50})),
        ("no field 'layers'", T5QnA(models["t5"], config_overrides={"layers": 3})),
        ("from_scratch", T5QnA(models["t5"], config_overrides={"d_ff": 8})),
        ("no place for", T5QnA(models["t5"], config_overrides={"num_layers": 1})),
        ("keep their tying", T5QnA(models["t5"], config_overrides={"tie_word_embeddings": False})),
        ("no activation", T5QnA(models["t5"], from_scratch=True, config_overrides={"feed_forward_proj": "gated_gelu"})),
        ("--model.tokenizer", T5QnA("weights")),
    ):
        with pytest.raises(ModelError, match=message):
            _ = module.tokenizer, module.model
