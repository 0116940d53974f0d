"""Where `export` may write. The tests of what it writes are in `deploy/`."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

from lit_runner.runs.folder import RunFolder
from tests.support import refusal, run


def test_an_archive_that_the_user_has_added_to_is_not_replaced(finished, capsys):
    Path("run/model/NOTES.txt").write_text("mine")
    with tarfile.open("mine.tar.gz", "w:gz") as archive:
        archive.add("run/model", ".")
    assert "NOTES.txt" in refusal(capsys, "export", "run", "mine.tar.gz")


@pytest.mark.parametrize("has_record", [True, False])
def test_the_best_checkpoint_is_exported_into_a_run_that_has_not_finished(finished, capsys, has_record):
    weights = Path("run/model/model.safetensors").read_bytes()
    shutil.rmtree("run/model")
    folder = RunFolder(Path("run"))
    record = folder.read_record()
    record.finished = None
    folder.write_record(record)
    if not has_record:
        os.remove("run/run.json")
    assert "belongs to the run" in refusal(capsys, "export", "run/checkpoints/step-4.ckpt", "run/model")
    run("export", "run", "run/model")
    run("export", "run", "run/model")
    assert Path("run/model/model.safetensors").read_bytes() == weights
