"""Which weights `validate`, `test` and `predict` use, and which inputs they accept."""

import json
import os
import shutil
from pathlib import Path

import lightning
import transformers as hf

from tests.support import (
    read_jsonl,
    refusal,
    run,
    task,
    with_callback,
    write_csv,
)


def test_the_header_option_of_a_config_is_not_for_a_later_file_in_a_new_folder(models):
    rows = [("satz", "klasse"), *((f"the river rose on day {day}", "ab"[day % 2]) for day in range(12))]
    options = {"data__train": write_csv("train.csv", rows), "data__header": True, "trainer__max_steps": 1}
    run("fit", *task("classification", models, **options))
    run("export", "run", "fast", "--format=onnx")
    Path("new.txt").write_text("the river rose\nthe river fell\nthe bank broke\n")
    for model in ("run/model", "fast"):
        predict = "predict", "--config=run/config.yaml", f"--model.pretrained={model}", "--data.predict=new.txt"
        run(*predict, "--run_dir=other")
        assert len(read_jsonl("other/predictions.jsonl")) == 3
    run(*predict, "--run_dir=other", "--data.header=true")
    assert len(read_jsonl("other/predictions.jsonl")) == 2


def record():
    return json.loads(Path("run/run.json").read_text())


class ReplacesTheBest(lightning.Callback):
    """Does what a live `fit` may do, between the program's reading of a checkpoint and Lightning's."""

    def setup(self, trainer, module, stage):
        shutil.copy("run/checkpoints/step-4.ckpt", "new.ckpt")
        os.replace("new.ckpt", "run/checkpoints/best.ckpt")


def test_a_test_beside_a_live_fit_scores_the_step_that_it_names(finished):
    run("test", finished, with_callback(ReplacesTheBest))
    last_row = read_jsonl("run/metrics.jsonl")[-1]
    assert (last_row["step"], last_row["test_loss"]) == (record()["best"]["step"], record()["test_scores"]["test_loss"])


def test_the_base_model_does_not_answer_in_the_name_of_a_run(finished, models, capsys):
    shutil.rmtree("run/checkpoints")
    predict = "predict", "--data.predict=test.csv"
    assert "--model.pretrained run/model for its saved model" in refusal(capsys, *predict, finished)
    run(*predict, finished, "--model.pretrained=run/model")
    assert "No run with these settings" in refusal(capsys, *predict, "--config=qna", "--data.train=train.csv")


def test_a_model_is_not_given_another_kind_of_input_than_it_was_trained_on(models, capsys):
    Path("pairs.csv").write_text("text,other,label\n" + "".join(f"a {n},b {n},{'xy'[n % 2]}\n" for n in range(12)))
    run("fit", *task("classification", models, data__train="pairs.csv", data__pair_column="other"))
    alone = "predict", "--config=classification", "--model.pretrained=run/model", "--data.predict=pairs.csv"
    assert "Give --data.pair_column" in refusal(capsys, *alone)

    options = {"data__source_lang": "ro", "data__target_lang": "en", "trainer__max_steps": 1, "run_dir": "back"}
    run("fit", *task("translation", models, **options))
    assert hf.AutoTokenizer.from_pretrained("back/model").tgt_lang == "en_XX"
    predict = "predict", "--config=translation", "--model.pretrained=back/model", "--data.predict=sample:questions"
    assert "was trained with --data." in refusal(capsys, *predict)


def test_a_later_table_whose_first_row_may_be_a_header_is_refused(models, capsys):
    rows = [("Beschreibung", "Fach"), *((f"the river rose on day {day}", "ab"[day % 2]) for day in range(12))]
    options = {"data__train": write_csv("train.csv", rows), "data__header": True, "trainer__max_steps": 1}
    run("fit", *task("classification", models, **options))

    def count_predictions(name, first_line, *flags):
        Path(name).write_text(f"{first_line}\nthe river rose in the night\nthe bank broke in the morning\n")
        run("predict", "--config=run/config.yaml", f"--data.predict={name}", *flags)
        return len(read_jsonl("run/predictions.jsonl"))

    assert count_predictions("new.txt", "Frage") == 3
    assert count_predictions("new.csv", "Beschreibung") == 2
    assert count_predictions("new.csv", "the ferry left at noon today") == 3
    assert count_predictions("new.csv", "Frage", "--data.header=false") == 3
    assert count_predictions("new.csv", "Frage", "--data.header=true") == 2
    message = refusal(capsys, "predict", "--config=run/config.yaml", "--data.predict=new.csv")
    assert "--data.header true or --data.header false" in message
