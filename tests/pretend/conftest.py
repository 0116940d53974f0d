import gc

import pytest

from datamodules import batch
from tests.pretend import device as pretend


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(batch, "_PINNING_DEVICES", (pretend.NAME,))
    gc.collect()  # Or the tensors of an earlier test count as in use, and are freed within this one.
    pretend.state.waits.clear()
    pretend.state.capacity = float("inf")
    with pretend.running() as state:
        yield state
