import os

import httpx
import pytest
import transformers as hf
from huggingface_hub.errors import GatedRepoError

from lit_models import T5QnA
from tests.support import refusal, task


@pytest.mark.hub
def test_a_hub_model_is_pinned_to_the_commit_that_the_run_records(capsys, monkeypatch):
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    module = T5QnA("google-t5/t5-small", revision="main")
    asked, load = [], hf.AutoModelForSeq2SeqLM.from_pretrained

    def watched(name, **options):
        asked.append((options["revision"], os.environ.get("DISABLE_SAFETENSORS_CONVERSION")))
        return load(name, **options)

    monkeypatch.setattr(hf.AutoModelForSeq2SeqLM, "from_pretrained", watched)
    commit = module.backbone.snapshot(module.model)["commit"]
    assert len(commit) == 40 and asked == [(commit, "1")]


def test_a_gated_model_and_a_revision_of_a_folder_are_named(models, capsys, monkeypatch):
    assert "--model.revision is for a hub model" in refusal(capsys, "fit", *task("qna", models, model__revision="v1"))

    def gated(*_, **__):
        response = httpx.Response(403, request=httpx.Request("GET", "http://127.0.0.1:9"))
        raise OSError("You are trying to access a gated repo.") from GatedRepoError("403", response=response)

    monkeypatch.setattr(hf.AutoConfig, "from_pretrained", gated)
    assert "is gated" in refusal(capsys, "fit", *task("qna", models, model__pretrained="some/model"))
