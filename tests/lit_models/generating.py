"""What the tests of generation share."""

from datamodules import QnADataModule
from tests.support import trainer

TEXTS = [f"{'the river and the sea ' * (n % 4)}question {n}" for n in range(9)]


def predicted(module, **options):
    data = QnADataModule(predict=[{"question": text} for text in TEXTS], **options)
    return [record["prediction"] for batch in trainer().predict(module, data) for record in batch]
