import json
import shutil
from pathlib import Path

import fsspec
import pytest
from moto.server import ThreadedMotoServer

from callbacks import SaveError
from datamodules import QnADataModule
from lit_models.loading.file_list import FileList
from lit_runner.runs import lease
from lit_runner.runs.record import RunRecord
from lit_runner.runs.remote_folder import RemoteRunFolder
from lit_runner.runs.synced_files import SyncedFiles
from tests.support import (
    Crash,
    Interrupt,
    assert_same_run,
    checkpoint,
    exit_status,
    free_port,
    logged,
    refusal,
    run,
    sample_part,
    slow,
    task,
    with_callback,
)


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        patch.setattr(lease, "HEARTBEAT_SECONDS", 0.3)
        files = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
        files.mkdir("bucket")
        yield files
    server.stop()


def test_a_run_on_s3_continues_from_machine_to_machine(models, s3, capsys):
    s3.put_file(str(sample_part("qna", "train")), "bucket/data/train.csv")
    s3.put_file(str(sample_part("qna", "val")), "bucket/data/val.csv")
    args = task("qna", models, data__train="s3://bucket/data", checkpoint__every_n_steps=3, checkpoint__keep=2)
    run("fit", *args, "--run_dir=unbroken")
    args.append("--run_dir=s3://bucket/run")
    assert exit_status("fit", *args, "--data.cache_dir=first", with_callback(Interrupt, step=7)) == 143
    with pytest.raises(Crash):
        run("fit", *args, "--data.cache_dir=second", with_callback(Interrupt, step=14, how="crash"))
    s3.pipe_file("bucket/run/.lease", b"a machine that was killed")
    capsys.readouterr()
    run("fit", "--config=s3://bucket/run/config.yaml", "--data.cache_dir=first", "--trainer.callbacks=null")
    assert "Continuing from step 12" in capsys.readouterr().err

    s3.get("bucket/run", "fetched", recursive=True)
    assert_same_run("fetched", "unbroken")
    assert sorted(path.name for path in Path("fetched/checkpoints").iterdir()) == [
        "best.ckpt",
        "last.ckpt",
        "step-15.ckpt",
        "step-18.ckpt",
    ]
    assert Path("fetched/model/model.safetensors").read_bytes() == Path("unbroken/model/model.safetensors").read_bytes()
    run("fit", *args, "--data.cache_dir=third")
    assert "already finished" in capsys.readouterr().out
    run(
        "predict",
        "--config=s3://bucket/run/config.yaml",
        "--data.cache_dir=fourth",
        "--data.predict=s3://bucket/data/val.csv",
    )
    assert len(s3.cat_file("bucket/run/predictions.jsonl").splitlines()) == 12

    s3.pipe_file("bucket/run/notes.txt", b"mine")
    run("fit", *args, "--data.cache_dir=second", "--overwrite=true", "--trainer.max_steps=1")
    assert [name.rpartition("/")[2] for name in s3.find("bucket/run/checkpoints")] == ["best.ckpt", "last.ckpt"]
    assert s3.exists("bucket/run/notes.txt")


def test_a_failed_upload_is_loud_and_the_local_copy_carries_on(models, s3, capsys, monkeypatch):
    args = task("qna", models, run_dir="s3://bucket/outage", data__cache_dir="cache")
    upload = SyncedFiles.upload
    with monkeypatch.context() as patch:
        patch.setattr(SyncedFiles, "upload", lambda self, name: 1 / 0 if name.endswith(".ckpt") else upload(self, name))
        assert exit_status("fit", *args) == 1
    assert "Cannot reach the run folder s3://bucket/outage" in capsys.readouterr().err
    run("fit", *args)
    assert "Continuing from step 10" in capsys.readouterr().err
    assert json.loads(s3.cat_file("bucket/outage/run.json"))["step"] == 20


def test_a_damaged_last_on_s3_names_a_whole_one_there(models, s3, capsys):
    args = task(
        "qna",
        models,
        run_dir="s3://bucket/damaged",
        data__cache_dir="cache",
        checkpoint__every_n_steps=2,
        checkpoint__keep=1,
    )
    assert exit_status("fit", *args, with_callback(Interrupt, step=5)) == 143
    s3.pipe_file("bucket/damaged/checkpoints/last.ckpt", b"damaged")
    shutil.rmtree("cache")
    whole = "s3://bucket/damaged/checkpoints/step-4.ckpt"
    assert whole in refusal(capsys, "fit", *args)
    shutil.rmtree("cache")
    run("fit", *args, f"--ckpt_path={whole}")
    assert "Continuing from step 4" in capsys.readouterr().err


def test_a_run_that_is_live_on_another_machine_is_refused(models, s3, capsys):
    other = RemoteRunFolder("s3://bucket/live", Path("other"), keep=0, trains=True)
    with other.claimed():
        assert "Another run is live" in refusal(capsys, "fit", *task("qna", models, run_dir="s3://bucket/live"))
        other._lease._id = "no longer the holder"
        with pytest.raises(SaveError, match="taken over"):
            other.publish()


def test_a_url_that_leads_nowhere_is_refused(models, s3, capsys):
    assert "s3://absent/run" in refusal(capsys, "fit", *task("qna", models, run_dir="s3://absent/run"))
    assert not s3.exists("absent")
    assert "unknown" in refusal(capsys, "fit", *task("qna", models, run_dir="unknown://bucket/run"))


def test_a_stopped_run_on_s3_can_be_validated_and_branched_from(models, s3, capsys):
    args = task("qna", models, run_dir="s3://bucket/origin")
    assert exit_status("fit", *args, with_callback(Interrupt, step=4)) == 143
    run("validate", *args)
    assert "Using step 4" in capsys.readouterr().err
    assert exit_status("fit", *args, with_callback(Interrupt, step=14)) == 143
    branch = ["--run_dir=branch", "--ckpt_path=s3://bucket/origin/checkpoints/last.ckpt"]
    assert exit_status("fit", *args, *branch, with_callback(Interrupt, step=15)) == 143
    assert checkpoint("branch", "best")["global_step"] == 10
    assert list(logged("branch", "train_loss")) == list(range(1, 16))


@pytest.mark.parametrize("missed", ["checkpoints/best.ckpt", slow("model/model.safetensors")])
def test_the_same_command_brings_the_bucket_level_after_a_kill(models, s3, monkeypatch, missed):
    root, upload, write = f"bucket/level-{len(missed)}", SyncedFiles.upload, RemoteRunFolder.write_record
    args = task("qna", models, run_dir=f"s3://{root}", data__cache_dir="cache", checkpoint__monitor="eval_loss")

    def dies_before_the_record(self, record):
        if record.step == 20 and missed.startswith("checkpoints"):
            raise Crash
        write(self, record)

    def dies_in_an_upload(self, name):
        if name == missed and name.startswith("model"):
            raise Crash
        upload(self, name)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(RemoteRunFolder, "write_record", dies_before_the_record)
        patch.setattr(SyncedFiles, "upload", dies_in_an_upload)
        run("fit", *args)
    run("fit", *args)
    (local,) = Path("cache/runs").iterdir()
    for name in ("checkpoints/last.ckpt", "run.json", missed):
        assert s3.cat_file(f"{root}/{name}") == (local / name).read_bytes(), name


def test_a_folder_made_in_the_console_is_read(s3):
    import boto3

    for key in ("console/", "console/inner/"):
        boto3.client("s3").put_object(Bucket="bucket", Key=key, Body=b"")
    s3.pipe_file("bucket/console/rows.csv", b"question,answer\nWhere?,sea\n")
    for source in ("s3://bucket/console", "s3://bucket/console/", "s3://bucket/console/*"):
        ((shard,),) = QnADataModule(train=source).sources.shards("train")
        assert shard.name == "s3://bucket/console/rows.csv"


def test_what_the_user_has_put_into_the_bucket_outlasts_an_overwrite(models, s3):
    args = task("classification", models, run_dir="s3://bucket/edited", data__cache_dir="cache", trainer__max_steps=1)
    run("fit", *args)
    run("predict", *args, f"--data.predict={sample_part('classification', 'val')}")
    for name in ("model/NOTES.txt", "model/README.md", "predictions.jsonl"):
        s3.pipe_file(f"bucket/edited/{name}", b"mine")
    run("fit", *args, "--overwrite=true", "--model.lr=0.1")
    for name in ("model/NOTES.txt", "model/README.kept.md", "predictions.kept.jsonl"):
        assert s3.cat_file(f"bucket/edited/{name}") == b"mine"
    assert not s3.exists("bucket/edited/predictions.jsonl")
    assert b"model.lr: 0.1" in s3.cat_file("bucket/edited/model/README.md")


def test_each_edit_in_the_store_is_kept_under_a_name_of_its_own(models, capsys):
    url = f"local://{Path.cwd()}/store"
    args = task("classification", models, run_dir=url, data__cache_dir="cache", trainer__max_steps=1)
    predict = "predict", *args, f"--data.predict={sample_part('classification', 'val')}"
    overwrite = "fit", *args, "--overwrite=true"
    run("fit", *args)
    run(*predict)
    Path("store/model/README.md").write_text("my card")
    for kept, command in {"kept": predict, "kept-2": predict, "kept-3": overwrite}.items():
        Path("store/predictions.jsonl").write_text(kept)
        run(*command)
        messages = capsys.readouterr().err
        assert f"{url}/predictions.jsonl has been edited, so it is kept as {url}/predictions.{kept}.jsonl" in messages
    assert f"kept as {url}/model/README.kept.md" in messages
    for kept in ("kept", "kept-2", "kept-3"):
        assert Path(f"store/predictions.{kept}.jsonl").read_text() == kept


def test_a_live_run_does_not_take_a_report_off_the_list_of_files():
    url = f"local://{Path.cwd()}/store"
    live = RemoteRunFolder(url, Path("cache"), keep=0, trains=True)
    with live.claimed():
        live.write_record(RunRecord())
        live.publish()
        RemoteRunFolder(url, Path("cache"), keep=0, trains=False).replace_report("a page")
        live.write_config({})
        live.publish()
    assert FileList(Path("store")).is_unchanged("report.html")
