"""A `fit` replaces nothing that another program has written."""

from pathlib import Path

from tests.support import (
    contents,
    refusal,
    task,
)


def test_another_programs_files_do_not_make_a_run_folder(models, capsys):
    Path("run.json").write_text('{"mine": 1}')
    Path("metrics.jsonl").write_text("mine")
    before = contents(".")
    assert "no run wrote it" in refusal(capsys, "fit", *task("qna", models, run_dir="."), "--overwrite=true")
    assert "another program's" in refusal(capsys, "validate", *task("qna", models, run_dir="."))
    assert contents(".") | {Path(".lock"): b""} == before | {Path(".lock"): b""}
