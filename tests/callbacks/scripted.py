from pathlib import Path

from lit_models import BertClassifier
from tests.support import checkpoint


class Scripted(BertClassifier):
    """Scores as it is told to: one accuracy for each epoch."""

    script = ()

    def take_scores(self):
        return super().take_scores() | {"acc": self.script[self.global_step // 10 - 1]}


def steps(folder="run"):
    return {path.stem: checkpoint(folder, path.stem)["global_step"] for path in Path(folder, "checkpoints").iterdir()}
