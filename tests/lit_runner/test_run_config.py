import pytest

from lit_runner.cli import CommandLine
from lit_runner.errors import UsageError
from lit_runner.run_config import RunConfig, RunParts

SECRET_URL = "s3://KEY:s3cr3t@bucket/train.csv"


def config_of(*args):
    return CommandLine("fit", ["--config=qna", *args]).run_config


def test_changes_give_the_config_that_their_flags_would():
    given = ["--data.prefix=ask: {this}", "--optimizer=SGD", "--trainer.callbacks+=LearningRateMonitor"]
    config = config_of(*given)
    before = config.settings().nested
    changed = config.with_changes(
        {"model.lr": 0.5, "data.train": "a.csv", "optimizer.momentum": 0.9, "trainer.max_steps": 7, "tensorboard": True}
    )
    by_flags = config_of(
        *given,
        *["--model.lr=0.5", "--data.train=a.csv", "--optimizer.momentum=0.9", "--trainer.max_steps=7", "--tensorboard"],
    )
    assert changed.settings().nested == by_flags.settings().nested != before
    assert changed.name == "qna"
    assert config.settings().nested == before


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.lrr": 1}, r"no option --model\.lrr"),
        ({"data.global_batch_size": "many"}, "cannot be many"),
        ({"seed_everything": -1}, "must be from 0"),
        ({"run_dir": "elsewhere"}, "not a setting of the run"),
    ],
)
def test_changes_are_checked(changes, words):
    with pytest.raises(UsageError, match=words):
        config_of().with_changes(changes)


def test_stored_settings_give_the_same_config_again():
    stored = config_of("--data.input_template=ask: {question}").settings().nested
    assert RunConfig.from_dict(stored).settings().nested == stored


def test_a_config_keeps_a_secret_that_its_settings_and_its_repr_lose():
    config = config_of(f"--data.train={SECRET_URL}").with_changes({"seed_everything": 1})
    assert config.values.data.init_args.train == SECRET_URL
    assert "s3cr3t" not in f"{config} {config.settings().nested}"


def test_each_run_gets_objects_of_its_own_and_its_own_seed():
    config = config_of("--trainer.callbacks+=LearningRateMonitor")
    first = RunParts(config)
    second = RunParts(config.with_changes({"seed_everything": 5}))
    third = RunParts(config)
    assert [parts.datamodule.seed for parts in (first, second, third)] == [0, 5, 0]
    assert first.trainer_options.callbacks[0] is not third.trainer_options.callbacks[0]
    first.record_precision("bf16-mixed")
    assert (first.settings.flat["trainer.precision"], third.settings.flat["trainer.precision"]) == ("bf16-mixed", None)
