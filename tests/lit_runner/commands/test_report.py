"""Where `report` writes."""

from pathlib import Path

from tests.support import (
    run,
    task,
)


def test_a_report_behind_a_url_goes_on_the_list_of_files(models, capsys):
    url = f"local://{Path.cwd()}/store"
    args = task("classification", models, run_dir=url, data__cache_dir="cache", trainer__max_steps=1)
    run("fit", *args)
    run("report", url)
    run("fit", *args, "--trainer.max_steps=2")
    assert "is kept as" not in capsys.readouterr().err
    Path("store/report.html").write_text("my notes")
    run("report", url)
    assert f"kept as {url}/report.kept.html" in capsys.readouterr().err
    assert Path("store/report.kept.html").read_text() == "my notes"
    assert "<html" in Path("store/report.html").read_text()
