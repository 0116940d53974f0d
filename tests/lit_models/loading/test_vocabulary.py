import shutil
from pathlib import Path

import pytest

from lit_models import T5MLM, ModelError, Translator
from tests.tiny import pieces


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("t5", "t5-pieces/spiece.model"),
        ("mbart25", "bart-pieces/sentencepiece.bpe.model"),
        ("mbart50", "bart-pieces/sentencepiece.bpe.model"),
    ],
)
def test_a_bare_sentencepiece_file_of_any_name_is_a_vocabulary(models, name, file):
    own = Translator(models[name]).tokenizer
    shutil.copy(Path(models[name]).parent / file, "mine.model")
    assert (
        Translator(models[name], tokenizer="mine.model").tokenizer("the river")["input_ids"]
        == own("the river")["input_ids"]
    )
    with pytest.raises(ModelError, match="eos_id"):
        _ = Translator(models["t5" if name != "t5" else "mbart25"], tokenizer="mine.model").tokenizer


def test_an_mt5_vocabulary_file_gets_no_second_set_of_sentinels(models):
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    folder = pieces(Path("mt5"), "spiece.model", user_defined_symbols=["▁<extra_id_0>", "▁<extra_id_1>"], **ids)
    assert len(T5MLM(models["t5"], from_scratch=True, tokenizer=folder).tokenizer) == 500
