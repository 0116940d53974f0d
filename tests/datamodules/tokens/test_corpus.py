from pathlib import Path

import numpy as np
import pytest

from datamodules.tokens import tokenizing
from tests.datamodules.helpers import DOCUMENTS, loaded, stream_of


@pytest.mark.parametrize("workers", [0, 2])
def test_every_token_is_in_one_chunk_across_shards_and_runs(tokenizer, monkeypatch, workers):
    monkeypatch.setattr(tokenizing, "_RUN_RECORDS", 3)
    Path("corpus").mkdir()
    for number, start in enumerate(range(0, len(DOCUMENTS), 3)):
        Path(f"corpus/part{number}.txt").write_text("\n \n".join(DOCUMENTS[start : start + 3]))
    data = loaded(tokenizer, "corpus", num_workers=workers, cache_dir="cache")
    expected = [token for ids in tokenizer(DOCUMENTS)["input_ids"] for token in ids]
    assert stream_of(data) == expected[: len(expected) - len(expected) % data.chunk_length]


def test_special_token_text_in_the_corpus_is_ordinary_text(tokenizer):
    Path("odd.txt").write_text("a river <pad> and </s> then <extra_id_0> or <extra_id_3> the sea\n" * 30)
    data = loaded(tokenizer, "odd.txt")
    stream = stream_of(data)
    assert not {tokenizer.pad_token_id, *data.corruption.sentinels} & set(stream)
    assert stream.count(tokenizer.eos_token_id) <= 30
    assert "pad" in tokenizer.decode(stream)
    assert any("30 document(s)" in warning for warning in data.warnings)


def test_noise_is_new_each_epoch_and_fixed_for_validation(tokenizer):
    def inputs(split, epoch, seed=0):
        data = loaded(tokenizer, "sample:mlm", val="sample:mlm", seed=seed)
        return data.splits[split].examples.take(np.array([3]), epoch)[0].input_ids.tolist()

    assert inputs("train", 0) == inputs("train", 0)
    assert inputs("train", 1) != inputs("train", 0) != inputs("train", 0, seed=1)
    assert inputs("val", 0) == inputs("val", 0, seed=1)
