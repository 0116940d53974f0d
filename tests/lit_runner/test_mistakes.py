import os
import shutil
import tempfile
from pathlib import Path

import pytest

from lit_models.loading.backbone import Backbone
from tests.support import refusal, run, task, write_csv


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(Backbone, "build", lambda _: pytest.fail("the model was loaded before the mistake was found"))


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--data.train=absent.csv", "absent.csv: no such file"),
        ("--data.train=absent/*.csv", "no data files"),
        ("--data.train=sample:absent", "passages, qna"),
        ("--data.train=empty.csv", "empty.csv is empty"),
        ("--data.train=header.csv", "header.csv is empty"),
        ("--data.train=null", "Give --data.train"),
        ("--data.test=ragged.csv", "ragged.csv, line 3"),
        ("--data.input_column=frage", "no column 'frage'. The file's columns are 'question', 'answer'"),
        ("--data.global_batch_size=0", "--data.global_batch_size must be at least 1"),
        ("--data.global_batch_size=many", "--data.global_batch_size cannot be many"),
        ("--data.batch_size=3", "no option --data.batch_size. Did you mean"),
        ("--model.class_weights=sqrt", "no option --model.class_weights. See --help."),
        ("--data.encoding=klingon", "--data.encoding"),
        ("--model.lrr=1", "no option --model.lrr. Did you mean --model.lr?"),
        ("--model.lr=-1", "--model.lr must be"),
        ("--model.schedule=step", "'constant', 'linear', 'cosine', 'noam'"),
        ("--model.pretrained=./absent", "Cannot load the model ./absent"),
        ("--model.pretrained=header.csv", "is a file"),
        ("--model=Absent", "Absent"),
        ("--trainer.max_epoch=1", "Did you mean --trainer.max_epochs?"),
        ("--trainer.precision=12", "--trainer.precision"),
        ("--trainer.accelerator=abacus", "abacus"),
        ("--trainer.strategy=fsdp", "fsdp2"),
        ("--trainer.max_epochs=-1", "needs an end"),
        ("--trainer.gradient_clip_val=-1", "--trainer.gradient_clip_val"),
        ("--trainer.val_check_interval=500", "--val_every_n_steps"),
        ("--checkpoint.keep=-2", "--checkpoint.keep"),
        ("--wandb.mode=maybe", "--wandb.mode"),
        ("--unknown=1", "no option --unknown"),
        ("--config=absent.yaml", "bundled configs are: bert-mlm, classification"),
        ("--config=broken.yaml", "broken.yaml"),
        ("--config=typo.yaml", "no option --model.learning_rate"),
        ("--ckpt_path=absent.ckpt", "no such checkpoint"),
        ("--ckpt_path=header.csv", "is no checkpoint"),
        ("--run_dir=header.csv", "is a file"),
        ("--run_dir=header.csv/below", "Cannot write"),
    ],
)
def test_a_mistake_is_found_before_the_model_loads(models, capsys, no_weights, flag, words):
    Path("empty.csv").touch()
    Path("header.csv").write_text("question,answer\n")
    Path("ragged.csv").write_text("question,answer\na,b\nc,d,e\n")
    Path("broken.yaml").write_text("model: [unclosed\n")
    Path("typo.yaml").write_text("model:\n  init_args:\n    learning_rate: 1\n")
    assert words in refusal(capsys, "fit", *task("qna", models), flag)
    assert not Path("run").exists()


def test_mistakes_of_other_commands_and_tasks(models, capsys, no_weights):
    write_csv("test.csv", [("text", "label"), ("hello", "greeting")])
    for words, args in (
        ("'greeting' was not seen", ["fit", *task("classification", models, data__val="test.csv")]),
        ("needs an encoder-decoder", ["fit", *task("qna", models, model__pretrained=models["bert"])]),
        ("does not go with", ["fit", *task("qna", models), "--model=BertClassifier"]),
        ("Name a task with --config", ["fit"]),
        ("no command 'train'", ["train"]),
        ("Give --data.test", ["test", *task("qna", models)]),
        ("Give --data.predict", ["predict", *task("qna", models)]),
        ("also the input", ["predict", *task("qna", models, data__predict="test.csv", output="test.csv")]),
    ):
        assert words in refusal(capsys, *args)


def test_a_folder_with_someone_elses_model_is_not_written_over(models, capsys):
    shutil.copytree(models["t5"], "run/model")
    for overwrite in (False, True):
        assert "run/model would be replaced" in refusal(capsys, "fit", *task("qna", models, overwrite=overwrite))
    shutil.rmtree("run/model")
    Path("run/metrics.jsonl").write_text('{"accuracy": 1}\n')
    assert "run/metrics.jsonl would be replaced" in refusal(capsys, "fit", *task("qna", models))


def test_a_read_only_run_folder_is_named(models, capsys, no_weights):
    args = task("qna", models)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o555)
        run("inspect", *args)  # Imports all that is needed while the files can still be read.
        user = os.geteuid()
        # Permissions do not bind root.
        os.seteuid(user or 65534)
        try:
            message = refusal(
                capsys,
                "fit",
                "--model=T5QnA",
                "--data=QnADataModule",
                "--trainer.accelerator=cpu",
                f"--run_dir={folder}",
            )
        finally:
            os.seteuid(user)
    assert f"Cannot write to the run folder {folder}" in message
