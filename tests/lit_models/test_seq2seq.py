"""`--model.generation`, seeded sampling, and the cache of fixed shape."""

import json
import runpy
from pathlib import Path

import pytest
import transformers as hf

from lit_models import T5QnA
from tests.lit_models.generating import TEXTS, predicted
from tests.support import read_jsonl, run, sample_part, task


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
