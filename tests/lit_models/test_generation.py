"""`--model.generation`, seeded sampling, and the cache of fixed shape."""

import json
import runpy
from pathlib import Path

import pytest
import torch
import transformers as hf

from datamodules import QnADataModule
from lit_models import ModelError, T5QnA
from lit_models.architectures.masks import padding_mask
from lit_models.speed.fixed_cache import FixedCache
from tests.support import read_jsonl, refusal, run, sample_part, task, trainer

TEXTS = [f"{'the river and the sea ' * (n % 4)}question {n}" for n in range(9)]


def predicted(module, **options):
    data = QnADataModule(predict=[{"question": text} for text in TEXTS], **options)
    return [record["prediction"] for batch in trainer().predict(module, data) for record in batch]


@pytest.mark.parametrize(
    "options",
    [
        {"no_repeat_ngram_size": 1},
        {"repetition_penalty": 3},
        {"encoder_repetition_penalty": 50.0},
        {"num_beams": 3, "length_penalty": 2.0, "no_repeat_ngram_size": 2},
        {"max_length": 3},
    ],
    ids=str,
)
def test_a_setting_gives_what_it_gives_in_plain_transformers(models, options):
    module = T5QnA(models["flan"], max_new_tokens=6, generation=options)
    ours = predicted(module, eval_batch_size=1)
    assert ours == predicted(module, static_shapes=True) != predicted(T5QnA(models["flan"], max_new_tokens=6))
    plain = hf.AutoModelForSeq2SeqLM.from_pretrained(models["flan"])
    given = {name: float(value) if "penalty" in name else value for name, value in options.items()}
    given = given if "max_length" in given else given | {"max_new_tokens": 6}
    rows = [plain.generate(**module.tokenizer(text, return_tensors="pt"), **given)[0] for text in TEXTS]
    assert ours == module.tokenizer.batch_decode(rows, skip_special_tokens=True)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_sample_depends_on_the_seed_and_its_input_alone(models, beams):
    module = T5QnA(models["flan"], max_new_tokens=5, num_beams=beams, generation={"do_sample": True, "top_k": 20})
    first = predicted(module)
    assert first == predicted(module, eval_batch_size=2) == predicted(module, static_shapes=True)
    assert first == [record["prediction"] for record in module.predict_texts(TEXTS)]
    assert first != predicted(module, seed=1)


def test_validation_predict_and_the_endpoint_use_the_settings_and_a_later_command_may_change_them(models):
    given = {"do_sample": True, "temperature": 2, "min_new_tokens": 4}
    options = {"data__test": sample_part("qna", "val"), "seed_everything": 7, "trainer__max_steps": 1}
    run("fit", *task("qna", models, model__generation=given, **options))
    tested = read_jsonl("run/test_predictions.jsonl")
    sampled = [row["prediction"] for row in tested]
    assert [row["prediction"] for row in json.loads(Path("run/samples/step-1.json").read_text())["followed"]] == sampled
    served = runpy.run_path("run/model/code/inference.py")
    request = served["input_fn"](json.dumps([row["input"] for row in tested]), None)
    assert served["predict_fn"](request, served["model_fn"]("run/model"))["answer"] == sampled

    run("fit", *task("qna", models, run_dir="greedy", **options))
    run("test", "--config=run/config.yaml", "--model.generation=null")
    assert tested != read_jsonl("run/test_predictions.jsonl") == read_jsonl("greedy/test_predictions.jsonl")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"no_repeat_ngram": 3}, "no field 'no_repeat_ngram'. Did you mean no_repeat_ngram_size?"),
        ({"num_return_sequences": 2}, "one text"),
        ({"num_beams": 0}, "num_beams must be"),
        ({"temperature": 0.5}, "do_sample"),
        ({"no_repeat_ngram_size": "three"}, "--model.generation"),
        ({"do_sample": True, "top_p": -1}, "top_p"),
        ({"bad_words_ids": [[10**6]]}, "vocabulary"),
        ({"penalty_alpha": 0.5, "top_k": 4}, "--model.generation"),
    ],
    ids=str,
)
def test_a_setting_that_cannot_work_is_refused_before_training(models, capsys, options, words):
    assert words in refusal(capsys, "fit", *task("qna", models, model__generation=options))
    assert not Path("run/metrics.jsonl").exists()


@pytest.mark.parametrize("name", ["t5", "umt5", "bart-seq2seq", "marian", "nllb", "t5gemma"])
@torch.no_grad()
def test_the_fixed_cache_gives_the_logits_of_a_whole_pass_from_one_token_in_one_shape(models, name):
    module = T5QnA(models[name], max_new_tokens=7).eval()
    module.configure_model()
    model, ids, mask = module.model, torch.randint(5, 99, (2, 7)), torch.tensor([[1, 1, 1], [1, 1, 0]])
    encoded = model.get_encoder()(input_ids=ids[:, :3], attention_mask=mask)
    plain = hf.AutoModelForSeq2SeqLM.from_pretrained(
        models[name], attn_implementation="eager" if name == "umt5" else None
    )
    whole = plain(input_ids=ids[:, :3], attention_mask=mask, decoder_input_ids=ids).logits
    cache = FixedCache(module.backbone.architecture, model, encoded[0], padding_mask(mask, torch.float32), beams=1)
    for length in range(1, 8):
        torch.testing.assert_close(cache.next_logits(ids[:, :length])[:, 0], whole[:, length - 1], atol=1e-4, rtol=1e-4)
        assert {layer.keys.shape[2] for layer in cache._cache.self_attention_cache.layers} == {6}


def test_t5gemma_resumes_from_its_checkpoint_with_its_head_tied_and_its_dropout_set(models):
    run("fit", *task("qna", models, model__pretrained=models["t5gemma"], model__dropout=0.25, trainer__max_steps=1))
    module = T5QnA.load_from_checkpoint("run/checkpoints/best.ckpt")
    plain = hf.AutoModelForSeq2SeqLM.from_pretrained("run/model")
    for model in (module.model, plain):
        assert model.get_output_embeddings().weight is model.get_decoder().embed_tokens.weight
        assert model.get_encoder().dropout.p == 0.25
    torch.testing.assert_close(plain.state_dict(), module.model.state_dict())
    with pytest.raises(ModelError, match="cannot grow"):
        _ = T5QnA(models["t5gemma"], extra_tokens=["<new>"]).model
