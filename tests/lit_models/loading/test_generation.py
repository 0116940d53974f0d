import json
import shutil
from pathlib import Path

import transformers as hf

from datamodules import QnADataModule
from lit_models import T5QnA
from tests.support import run, task, trainer, write_csv


def test_inherited_settings_that_forbid_the_targets_are_dropped_and_the_others_named(models, capsys):
    base = shutil.copytree(models["t5"], "base")
    inherited = {"min_length": 56, "no_repeat_ngram_size": 3, "repetition_penalty": 1.2, "bad_words_ids": [[499, 498]]}
    hf.GenerationConfig.from_pretrained(base, **inherited, num_beams=4).save_pretrained(base)
    write_csv("rows.csv", [("question", "answer"), ("Grass?", "green"), ("A drum?", "the the the the the")])
    args = task("qna", models, model__pretrained=base, data__train="rows.csv", data__val="rows.csv")
    run("fit", *args)
    said = capsys.readouterr().err
    assert "forbid targets of this data: min_length 56, no_repeat_ngram_size 3" in said or "size 3, min_length" in said
    assert "are kept: bad_words_ids [[499, 498]], repetition_penalty 1.2" in said and "num_beams 4" in said
    saved = json.loads(Path("run/model/generation_config.json").read_text())
    assert saved.keys() & inherited.keys() == {"repetition_penalty", "bad_words_ids"}
    module = T5QnA(base, max_new_tokens=4)
    trainer().test(module, QnADataModule(test="rows.csv"), ckpt_path="run/checkpoints/best.ckpt", verbose=False)
    assert not module.model.generation_config.min_length and module.model.generation_config.repetition_penalty
