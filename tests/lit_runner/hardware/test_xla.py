import os
from importlib.util import find_spec

import pytest

from lit_runner.hardware import xla
from tests.support import run, task

pytestmark = pytest.mark.usefixtures("own_environment")


@pytest.mark.skipif(bool(find_spec("torch_xla")), reason="real torch-xla must never be left to ask")
@pytest.mark.parametrize(("device", "guarded"), [("NEURON", True), ("CPU", True), (None, True), ("TPU", False)])
def test_off_a_tpu_the_metadata_service_is_skipped_before_a_trainer_is_built(models, monkeypatch, device, guarded):
    for name in ("PJRT_DEVICE", "TPU_SKIP_MDS_QUERY", "TPU_ACCELERATOR_TYPE"):
        monkeypatch.delenv(name, raising=False)  # The shell may have set them for torch-xla.
    os.environ.update({"PJRT_DEVICE": device} if device else {})
    monkeypatch.setattr(xla, "find_spec", lambda name: name == "torch_xla")
    seen = {}

    def build(*_, **__):
        seen.update(os.environ)
        raise KeyError("far enough")

    monkeypatch.setattr("lit_runner.session.Trainer", build)
    with pytest.raises(KeyError, match="far enough"):
        run("fit", *task("qna", models))
    assert ("TPU_SKIP_MDS_QUERY" in seen, "TPU_ACCELERATOR_TYPE" in seen) == (guarded, guarded)
