from pathlib import Path

from tests.support import (
    run,
    task,
)


def test_a_trial_run_keeps_nothing(models):
    run("fit", *task("qna", models, trainer__fast_dev_run=True))
    assert not Path("run").exists()
