"""A model folder gives our answers in plain `transformers`, and says nothing of where it was made."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import fsspec
import pytest
import torch

import lit_runner
from lit_models import BertClassifier, Summarizer, Tagger, TextModule
from tests import plain_transformers
from tests.support import ROOT, TASKS, close_to, contents, part_of, run, sample_part, task

TEXTS = ["the trains of the capital were late", "the city was in the south and the water was cold"]
KINDS = dict.fromkeys(TASKS, "generate") | {"tagging": "tag", "bert-mlm": "fill", "extractive-qa": "mark"}
KINDS |= dict.fromkeys(("classification", "regression", "multi-label"), "classify")


def texts_for(name):
    if name == "extractive-qa":
        return [["what was it?", text] for text in TEXTS]
    return [f"{text} [MASK]" for text in TEXTS] if name == "bert-mlm" else TEXTS


def assert_same_tagging(module, plain):
    inputs = module.handler.encode([(text, None) for text in TEXTS])
    assert plain["ids"] == [encoded.windows[0].ids for encoded in inputs]
    with torch.no_grad():
        logits = [module.eval().model(torch.tensor([ids])).logits[0].tolist() for ids in plain["ids"]]
    assert plain["logits"] == close_to(logits)
    for text, record, theirs in zip(TEXTS, module.predict_texts(TEXTS), plain["entities"], strict=True):
        ours = [(entity["label"], entity["text"]) for entity in record["entities"]]
        assert [(label, text[start:end].strip()) for label, start, end in theirs] == ours != []


@pytest.mark.parametrize("name", TASKS)
def test_every_tasks_folder_answers_in_plain_transformers_as_its_checkpoint_does(models, name):
    run("fit", *task(name, models, trainer__max_steps=3, **{"model__lr": 0.0} if name == "tagging" else {}))
    module = TextModule.load_from_checkpoint("run/checkpoints/best.ckpt")
    if name == "tagging":  # A head at its starting values finds no entity.
        torch.nn.init.zeros_(module.model.classifier.bias)
        module.save_pretrained("run/model")
    ours = module.predict_texts(texts_for(name), **part_of(name))
    texts = [f"trivia: {text}" for text in TEXTS] if name == "mixture" else texts_for(name)
    plain = plain_transformers.answers(KINDS[name], "run/model", texts)
    if name == "classification":
        assert abs(module.head.temperature - 1) > 0.05
        assert [row[record["prediction"]] for row, record in zip(plain, ours, strict=True)] == close_to(
            [record["probability"] for record in ours]
        )
    elif name == "multi-label":
        assert plain == close_to([record["probabilities"] for record in ours])
    elif name == "regression":
        assert [row["value"] for row in plain] == close_to([record["prediction"] for record in ours])
    elif name == "tagging":
        assert_same_tagging(module, plain)
    elif name == "extractive-qa":
        assert plain == close_to([[record["start"], record["end"], record["probability"]] for record in ours])
    elif name == "bert-mlm":
        assert plain == close_to([record["probabilities"][0] for record in ours])
    else:
        decode = lit_runner.load("run").predictor.handler.decode
        assert list(map(decode, plain)) == [record["prediction"] for record in ours]


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_a_byte_level_taggers_words_have_their_space(models, family):
    torch.manual_seed(0)
    module = Tagger(models[family], label_names=["B-PER", "I-PER", "B-LOC", "O"])
    module.save_pretrained("model")
    assert_same_tagging(Tagger("model"), plain_transformers.answers("tag", "model", TEXTS))
    assert lit_runner.load("model").predict(TEXTS) == close_to(Tagger("model").predict_texts(TEXTS))


def modernbert_with_its_own_settings(models, folder):
    """It has the published model's class of tokenizer, and rotary bases that are not the defaults."""
    rope = {kind: {"rope_type": "default", "rope_theta": 7.0} for kind in ("full_attention", "sliding_attention")}
    module = BertClassifier(models["modernbert"], ["a", "b"], config_overrides={"rope_parameters": rope})
    module.save_pretrained("base")
    settings = json.loads(Path("base/tokenizer_config.json").read_text())
    Path("base/tokenizer_config.json").write_text(json.dumps(settings | {"tokenizer_class": "TokenizersBackend"}))
    BertClassifier("base").save_pretrained(folder)


def test_a_modernbert_folder_has_the_fields_that_transformers_4_reads(models):
    modernbert_with_its_own_settings(models, "model")
    config = json.loads(Path("model/config.json").read_text())
    assert (config["global_rope_theta"], config["local_rope_theta"], config["global_attn_every_n_layers"]) == (7, 7, 2)
    assert json.loads(Path("model/tokenizer_config.json").read_text())["tokenizer_class"] == "PreTrainedTokenizerFast"


@pytest.mark.skipif("TRANSFORMERS_4_PYTHON" not in os.environ, reason="make test-transformers-4 runs it")
def test_transformers_4_gives_the_same_answers(models):
    modernbert_with_its_own_settings(models, "own")
    BertClassifier(models["bert"], ["a", "b"], pooling="mean").save_pretrained("mean")
    cases = [("classify", "own", TEXTS), ("classify", "mean", TEXTS)]
    for family in ("bert", "roberta", "xlm-roberta", "distilbert", "electra", "mpnet", "modernbert", "deberta-v2"):
        Tagger(models[family], label_names=["O", "B-PER", "I-PER"]).save_pretrained(family)
        cases.append(("tag", family, TEXTS))
    for family in ("flan", "byt5", "mt5", "bart-seq2seq", "mbart50", "marian"):
        module = Summarizer(models[family], max_new_tokens=6)
        module.configure_model()
        module.save_pretrained(family)
        cases.append(("generate", family, TEXTS))
    module = Summarizer(models["flan"], max_new_tokens=6)
    module.backbone.add_characters(["\n", "  ", "{", "▁"])
    module.configure_model()
    module.save_pretrained("characters")
    cases.append(("generate", "characters", [*TEXTS, " a {b\n    c▁"]))
    for name in TASKS:
        run("fit", *task(name, models, trainer__max_steps=2, run_dir=f"runs/{name}"))
        cases.append((KINDS[name], f"runs/{name}/model", texts_for(name)))
    Path("cases.json").write_text(json.dumps(cases))
    script = plain_transformers.__file__
    subprocess.run([os.environ["TRANSFORMERS_4_PYTHON"], script, "cases.json", "answers.json"], check=True)
    for case, theirs in zip(cases, json.loads(Path("answers.json").read_text()), strict=True):
        assert theirs == close_to(plain_transformers.answers(*case)), case


SEARCHING = """
import json, sys
from lit_models.handlers.predictor import Predictor

answers = []
for folder in sys.argv[2:]:
    predictor = Predictor(folder)
    texts = [(text, None) for text in json.loads(sys.argv[1])]
    # A random model never ends by itself, so a token that it writes for one text is made the end.
    written = predictor.model.generate(**predictor.tokenizer(texts[0][0], return_tensors="pt"))
    predictor.model.generation_config.eos_token_id = int(written[0, :4][-1])
    answers.append([record["prediction"] for record in predictor.records(texts)])
print(json.dumps(answers))
"""


@pytest.mark.skipif("TRANSFORMERS_4_PYTHON" not in os.environ, reason="make test-transformers-4 runs it")
def test_transformers_4_gives_the_same_texts_through_our_search(models):
    folders = []
    for family in ("flan", "mt5", "bart-seq2seq", "mbart50", "marian"):
        for beams in (1, 3):
            module = Summarizer(models[family], max_new_tokens=6, num_beams=beams)
            module.configure_model()
            folders.append(f"{family}-{beams}")
            module.save_pretrained(folders[-1])
    # The environment of transformers 4 does not have lit-text installed.
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    answers = [
        subprocess.check_output([python, "-c", SEARCHING, json.dumps(TEXTS), *folders], text=True, env=environment)
        for python in (os.environ["TRANSFORMERS_4_PYTHON"], sys.executable)
    ]
    assert json.loads(answers[0]) == json.loads(answers[1])


@pytest.mark.parametrize("family", ["t5", "marian"])
def test_no_private_place_is_in_a_model_folder(models, tmp_path, family):
    fsspec.filesystem("memory").pipe_file(
        "/secret-bucket/secret-client/rows.csv", sample_part("qna", "train").read_bytes()
    )
    options = {"data__train": "memory://secret-bucket/secret-client/rows.csv", "data__val": sample_part("qna", "val")}
    run("fit", *task("qna", models, model__pretrained=models[family], trainer__max_steps=1, **options))
    assert "source: rows.csv" in Path("run/model/README.md").read_text()
    for name, content in contents("run/model").items():
        assert b"secret" not in content and str(tmp_path.parent).encode() not in content, name
    run("export", "run", "model.tar.gz")
    with tarfile.open("model.tar.gz") as archive:
        assert {member.uname for member in archive} == {""}
