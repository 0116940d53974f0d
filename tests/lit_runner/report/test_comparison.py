from pathlib import Path

import pytest

from tests.lit_runner.report.pages import separable
from tests.support import (
    run,
    task,
)

pytestmark = pytest.mark.report


def test_a_comparison_says_whether_one_model_does_better_and_claims_no_more(models, opened, capsys):
    for name, rate, data in (("poor", 1e-6, "a.csv"), ("good", 0.003, "a.csv"), ("same", 0.004, "a.csv")):
        run("fit", *task("classification", models, run_dir=name, model__lr=rate, data__train=separable(data)))
    assert "not clearly better than the baseline" in Path("poor/report.html").read_text()
    run("fit", *task("classification", models, run_dir="other", trainer__max_steps=1))
    capsys.readouterr()
    run("report", "good", "poor", "same", "other")
    poor, same, other, _ = capsys.readouterr().out.splitlines()
    assert "this model does worse on these examples" in poor and "18 validation examples" in poor
    assert "not their settings" in poor
    assert "may be chance" in same and "not tested" in other
    for name in ("poor", "good"):
        run("test", f"--config={name}/config.yaml", "--data.test=a.csv")
    run("report", "poor", "good")
    page = opened("comparison.html")
    assert "does better" in page.inner_text(".best")
    assert "18 test examples that they share and that neither was trained on" in page.inner_text(".best")
    targets, before, after = (
        page.locator(f"td[data-name={name}]").all_inner_texts() for name in ("target", "before", "after")
    )
    assert targets == after != [] and not any(map(str.__eq__, before, after))
