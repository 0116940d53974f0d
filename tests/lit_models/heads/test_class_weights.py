from tests.support import refusal, task


def test_weights_for_a_label_that_does_not_exist_are_refused(models, capsys):
    message = refusal(capsys, "fit", *task("multi-label", models, model__class_weights={"urgnt": 2}))
    assert "'urgnt', which is none of the labels" in message
    assert "positive" in refusal(capsys, "fit", *task("multi-label", models, model__class_weights={"urgent": -1}))
