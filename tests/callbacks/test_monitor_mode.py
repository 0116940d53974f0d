import pytest

from callbacks import BestCheckpoint
from lit_models import ModelError, T5QnA
from tests.support import trainer


@pytest.mark.parametrize("name", ["eval_distinct_words", "eval_preferred"])
def test_a_name_that_only_holds_the_letters_of_an_error_is_no_error(models, name):
    saver = BestCheckpoint(monitor=name)
    saver.setup(trainer(), T5QnA(models["t5"]), "fit")
    assert saver.mode == "max"


def test_a_new_run_does_not_begin_on_a_guess_of_its_monitors_direction(fit):
    with pytest.raises(ModelError, match=r"--checkpoint\.mode min or max"):
        fit(1, monitor="eval_mistakes")
