import csv

import transformers as hf

from lit_models.defaults.language import can_spell, is_english
from tests.tiny import SAMPLES

with (SAMPLES / "translation.tsv").open(encoding="utf-8") as file:
    _, *PAIRS = csv.reader(file, delimiter="\t")
ENGLISH = [english for english, _ in PAIRS]
ROMANIAN = [romanian for _, romanian in PAIRS]


def test_english_is_told_from_other_and_from_mixed_text():
    assert is_english(ENGLISH)
    assert is_english(ENGLISH + ROMANIAN[:3])
    assert not is_english(ROMANIAN)
    assert not is_english(ENGLISH[:50] + ROMANIAN[:50])
    assert not is_english(["我的包裹在哪里？我已经等了两个星期了。"] * 16)


def test_a_few_words_count_as_english():
    assert is_english(["ok", "no"])
    assert is_english([])


def test_a_rare_unknown_character_is_no_reason_for_another_model(models):
    tokenizer = hf.AutoTokenizer.from_pretrained(models["bert"])
    assert can_spell(tokenizer, [*ENGLISH, "good 🙃"])
    assert not can_spell(tokenizer, ["good 🙃 🙃", "ภาษาไทย"])


def test_a_loanword_does_not_make_a_text_french():
    assert is_english(["The tap in the café kitchen is leaking again and the floor is wet. Please send a plumber."])
    assert not is_english(["Le robinet de la cuisine fuit encore et le sol est mouillé. Merci de passer avant lundi."])
