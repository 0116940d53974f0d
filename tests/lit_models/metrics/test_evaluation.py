import torch
from torchmetrics import MeanSquaredError

from lit_models import T5QnA
from lit_models.metrics import Ratio
from tests.support import checkpoint, refusal, run, task


class WithError(T5QnA):
    def __init__(self, pretrained: str, declared: bool = False, **kwargs):
        super().__init__(pretrained, **kwargs)
        self.eval_metrics["mse"] = MeanSquaredError() if declared else Ratio()

    def score(self, batch, outputs):
        self.eval_metrics["mse"].update(torch.tensor(1.0 + self.global_step), torch.tensor(1))
        return super().score(batch, outputs)


def test_a_monitors_direction_comes_from_the_task_or_the_option(models, capsys):
    args = [f"--model={__name__}.WithError", "--checkpoint.monitor=eval_mse", "--trainer.max_steps=2"]
    args = [*task("qna", models, val_every_n_steps=1), *args]
    assert "--checkpoint.mode" in refusal(capsys, "fit", *args)
    for folder, option, step in (
        ("a", "--checkpoint.mode=min", 1),
        ("b", "--checkpoint.mode=max", 2),
        ("c", "--model.declared=true", 1),
    ):
        run("fit", *args, option, f"--run_dir={folder}")
        assert checkpoint(folder, "best")["global_step"] == step
    assert "the worst eval_exact_match" in refusal(capsys, "fit", *task("qna", models, checkpoint__mode="min"))
