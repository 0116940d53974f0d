import lit_runner
from datamodules import QnADataModule
from lit_models import T5QnA


def choose(models, question, answer):
    rows = [{"question": f"{question} {number}", "answer": answer} for number in range(20)]
    return lit_runner.choose(T5QnA, QnADataModule, data={"train": rows}, model={"pretrained": models["t5"]})


def test_answers_to_learn_by_heart_get_a_higher_rate_than_those_in_a_passage(models):
    assert choose(models, "Who?", "Ann").model["lr"] == 1e-3
    assert choose(models, "the river " * 40, "Ann").model["lr"] == 3e-4


def test_the_limit_of_targets_grows_with_them(models):
    assert choose(models, "Who?", "Ann").data["max_target_length"] == 128
    assert 200 < choose(models, "Who?", "the " * 200).data["max_target_length"] <= 512
