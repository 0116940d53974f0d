import json

import pytest

from tests.support import ROOT, finish, spawn, task


@pytest.mark.slow
def test_a_run_that_is_killed_at_random_ends_identical(models):
    args = task("classification", models, run_dir=..., trainer__max_epochs=25, checkpoint__every_n_steps=2)
    output = finish(spawn("--kills", 2, "--", *args, launcher=["-m", "benchmarks.kill_and_resume"], cwd=ROOT))
    outcome = json.loads(output[output.index("{") : output.index("}") + 1])
    assert (outcome["kills"], outcome["steps"], outcome["differences"]) == (2, 250, [])
