import pytest

from callbacks import BestCheckpoint
from datamodules import ClassificationDataModule
from tests.callbacks.scripted import Scripted
from tests.support import sample_part, trainer


@pytest.fixture
def fit(models):
    def fit(epochs, script=(0.5,) * 9, start=None, folder="run", callbacks=(), val=True, schedule=None, **options):
        module, saver = Scripted(models["bert"], lr=0.003, schedule="constant"), BestCheckpoint(**options)
        module.script = script
        sources = {
            "train": sample_part("classification", "train"),
            "val": sample_part("classification", "val") if val else None,
        }
        run = trainer(
            max_epochs=epochs,
            callbacks=[*callbacks, saver],
            enable_checkpointing=True,
            default_root_dir=folder,
            **schedule or {},
        )
        run.fit(module, ClassificationDataModule(**sources, global_batch_size=4, val_fraction=0), ckpt_path=start)
        return saver

    return fit
