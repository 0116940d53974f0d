"""Runs that a release has stored open, continue and serve in every later one. The archives are never made again."""

import json
import tarfile
from pathlib import Path

import pytest
import yaml

from lit_models import TextModule
from lit_models.handlers import endpoint
from tests.support import TASKS, close_to, logged, read_jsonl, run


def stored_runs():
    for archive in sorted((Path(__file__).parent / "stored").glob("format-*.tar.xz")):
        names = archive.name.removesuffix(".tar.xz").split("-", 2)[2:]
        for name in names or ("qna", "mlm", "classification", "translation"):
            yield pytest.param(archive, name, id=f"{archive.name}-{name}")


def test_every_task_has_a_stored_run():
    assert {each.values[1] for each in stored_runs()} == set(TASKS)


@pytest.mark.parametrize(("archive", "name"), list(stored_runs()))
def test_a_stored_run(archive, name):
    """Each task has `stopped`, a run halted at step 3; `finished`, the same run at its end; and their `data`.

    The run in `format-1+chosen` has chosen its settings, pools by the mean, and holds out groups of its training rows.
    """
    with tarfile.open(archive) as files:
        files.extractall(filter="data")
    (data,) = Path(name).glob("data.*")
    stored_sources = yaml.safe_load(Path(name, "stopped/config.yaml").read_text())["data"]["init_args"]
    sources = [f"--data.{split}={data}" for split in ("train", "val", "test") if stored_sources[split]]
    run("fit", f"--config={name}/stopped/config.yaml", *sources)
    for ours, stored in zip(logged(f"{name}/stopped"), logged(f"{name}/finished"), strict=True):
        assert {key: ours[key] for key in stored} == pytest.approx(stored, abs=1e-3)

    assert TextModule.load_from_checkpoint(f"{name}/finished/checkpoints/best.ckpt").spec.name == name
    run("export", f"{name}/finished", "again")
    run("report", f"{name}/finished")
    request, expected = json.loads(Path(name, "exchange.json").read_text())
    for folder in (f"{name}/finished/model", "again"):
        response = endpoint.predict_fn(endpoint.input_fn(json.dumps(request), None), endpoint.model_fn(folder))
        assert response == close_to(expected)
    assert read_jsonl(f"{name}/stopped/test_predictions.jsonl")
