"""What the tests under a stock trainer share."""

import lightning

from datamodules import QnADataModule
from tests.support import sample_part


class Collected(lightning.pytorch.loggers.logger.DummyLogger):
    def __init__(self):
        super().__init__()
        self.rows = {}

    def log_metrics(self, metrics, step=None):
        self.rows.setdefault(step, {}).update(metrics)

    def series(self, name):
        return [row[name] for row in self.rows.values() if name in row]


def questions(**options):
    return QnADataModule(**{"train": sample_part("qna", "train"), "val_fraction": 0, "global_batch_size": 4} | options)
