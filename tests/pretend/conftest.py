import pytest

from datamodules import batch
from tests.pretend import device as pretend


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(batch, "_PINNING_DEVICES", (pretend.NAME,))
    pretend.state.waits.clear()
    pretend.state.capacity = float("inf")
    with pretend.running() as state:
        yield state
