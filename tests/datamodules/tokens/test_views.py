from collections import Counter
from pathlib import Path

import pytest

from tests.datamodules.helpers import QUESTIONS, loaded, stream_of, texts


def test_max_val_examples_spreads_over_the_split(qna):
    assert texts(qna(val="rows.csv", max_val_examples=4), "val") == [QUESTIONS[n][0] for n in (0, 50, 100, 150)]


def test_weights_set_the_mixture_and_a_large_source_is_covered_over_epochs(tokenizer):
    Path("small.txt").write_text("1 2 3 4 5 6 7 8 9 0\n" * 12)
    data = loaded(tokenizer, ["sample:mlm", "small.txt"], weights=[1, 3])
    mixture, length = data.splits["train"].examples, data.chunk_length
    whole = stream_of(loaded(tokenizer, "sample:mlm"))
    large = {tuple(whole[at : at + length]) for at in range(0, len(whole), length)}
    streams = [stream_of(data, epoch=epoch) for epoch in range(5)]
    drawn = [[tuple(stream[at : at + length]) for at in range(0, len(stream), length)] for stream in streams]
    assert sum(chunk in large for chunk in drawn[0]) / len(mixture) == pytest.approx(0.25, abs=0.01)
    counts = Counter(chunk for epoch in drawn for chunk in epoch if chunk in large)
    assert set(counts) == large
    assert max(counts.values()) == 2
