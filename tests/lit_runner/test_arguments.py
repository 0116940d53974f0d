from tests.support import (
    run,
    task,
)


def test_a_prefix_reaches_the_model_as_typed(models, capsys):
    run("inspect", *task("qna", models, data__prefix="answer: "))
    assert "input:  answer: " in capsys.readouterr().out
