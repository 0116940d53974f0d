from pathlib import Path

import torch
from torchmetrics import MaxMetric

from lit_models import BertClassifier
from tests.support import checkpoint


class Scripted(BertClassifier):
    """Scores as it is told to: one accuracy for each epoch."""

    script = ()

    def score(self, batch, outputs):
        self.eval_metrics["acc"] = MaxMetric(nan_strategy="disable")
        self.eval_metrics["acc"].set_dtype(torch.float64).update(torch.tensor(self.accuracy(), dtype=torch.float64))

    def accuracy(self):
        return self.script[self.global_step // 10 - 1]


def steps(folder="run"):
    return {path.stem: checkpoint(folder, path.stem)["global_step"] for path in Path(folder, "checkpoints").iterdir()}
