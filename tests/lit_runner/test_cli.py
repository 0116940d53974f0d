import pytest

from tests.support import ROOT, exit_status


@pytest.mark.parametrize("command", ["fit", "predict", "inspect"])
def test_help_lists_the_options_of_the_task(capsys, command):
    assert exit_status(command, "--config", ROOT / "configs/mlm.yaml", "--help") == 0
    shown = " ".join(capsys.readouterr().out.split())
    for words in (
        "--data.noise_density",
        "The share of tokens that are masked",
        "--model.lr",
        "The peak learning rate",
        "--checkpoint.keep",
        "--trainer.devices",
    ):
        assert words in shown
