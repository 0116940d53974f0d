from pathlib import Path

import pytest

from tests.support import refusal, task


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"no_repeat_ngram": 3}, "no field 'no_repeat_ngram'. Did you mean no_repeat_ngram_size?"),
        ({"num_return_sequences": 2}, "one text"),
        ({"num_beams": 0}, "num_beams must be"),
        ({"temperature": 0.5}, "do_sample"),
        ({"no_repeat_ngram_size": "three"}, "--model.generation"),
        ({"do_sample": True, "top_p": -1}, "top_p"),
        ({"bad_words_ids": [[10**6]]}, "vocabulary"),
        ({"penalty_alpha": 0.5, "top_k": 4}, "--model.generation"),
    ],
    ids=str,
)
def test_a_setting_that_cannot_work_is_refused_before_training(models, capsys, options, words):
    assert words in refusal(capsys, "fit", *task("qna", models, model__generation=options))
    assert not Path("run/metrics.jsonl").exists()
