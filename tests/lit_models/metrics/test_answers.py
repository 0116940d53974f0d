import pytest

from lit_models.metrics.answers import exact_match, word_f1


@pytest.mark.parametrize(
    ("prediction", "answers", "scores"),
    [
        ("beatles.", ["The Beatles", "Fab Four"], (1, 1)),
        ("fab four", ["The Beatles", "Fab Four"], (1, 1)),
        ("four tops", ["The Beatles", "Fab Four"], (0, 0.5)),
        ("", ["The Beatles"], (0, 0)),
        ("", ["A"], (0, 0)),
        ("the", ["A"], (0, 0)),
        ("a.", ["A"], (1, 1)),
        ("", ["?"], (0, 0)),
        # The passage has no answer, as in SQuAD 2.
        ("", [""], (1, 1)),
        ("the .", [""], (1, 1)),
        ("shed", [""], (0, 0)),
    ],
)
def test_answers_are_scored_against_every_reference(prediction, answers, scores):
    assert (exact_match(prediction, answers), word_f1(prediction, answers)) == scores
