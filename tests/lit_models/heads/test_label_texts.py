import pytest

from lit_models.heads.label_texts import label_texts


def test_names_become_words():
    names = ["card_arrival", "lostOrStolenCard", "top-up.failed", "SPAM", "ATM_support", "Réclamation", "退款"]
    expected = ["card arrival", "lost or stolen card", "top up failed", "spam", "atm support", "réclamation", "退款"]
    assert label_texts(names) == dict(enumerate(expected))


@pytest.mark.parametrize(
    "names", [["0", "1", "-1"], ["LABEL_0", "LABEL_1"], ["class 1", "class 2"], ["A", "B2", "XYZ"], ["yes", "no"]]
)
def test_numbers_codes_and_answers_carry_no_meaning(names):
    assert label_texts(names) == {}
