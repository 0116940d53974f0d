from pathlib import Path

from tests.support import refusal, task


def test_a_monitor_that_is_not_logged_is_refused_before_training(models, capsys):
    assert "eval_exact_match" in refusal(capsys, "fit", *task("qna", models, checkpoint__monitor="eval_bleu"))
    assert not Path("run").exists()
