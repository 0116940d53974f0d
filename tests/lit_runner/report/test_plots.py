from pathlib import Path

import fsspec
import numpy as np
import pytest

from tests.support import (
    run,
    task,
)

pytestmark = pytest.mark.report


def test_a_long_run_behind_a_url_gives_a_small_report(models):
    run("fit", *task("qna", models, trainer__max_steps=1))
    losses = np.random.default_rng(0).random(200_000).tolist()
    Path("run/metrics.jsonl").write_text("".join(f'{{"step": {n}, "train_loss": {x}}}\n' for n, x in enumerate(losses)))
    files = fsspec.filesystem("memory")
    files.pipe(
        {f"/long/{name}": Path("run", name).read_bytes() for name in ("config.yaml", "run.json", "metrics.jsonl")}
    )
    run("report", "memory://long")
    assert b"at step 199,999" in (page := files.cat_file("/long/report.html"))
    assert len(page) < 200_000
