import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from datamodules import DataError, TranslationDataModule
from lit_models import Translator

ENGLISH, ROMANIAN = ["We read.", "text", '"Go, now', "I work."], ["Noi citim.", "label", "Du-te\tacum", "Eu lucrez."]
PAIRS = list(zip(ENGLISH, ROMANIAN, strict=True))


def write(name, lines):
    Path(name).parent.mkdir(exist_ok=True)
    content = "\n".join(lines).encode() + b"\n"
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


@pytest.fixture
def load(models):
    def load(model="t5", stage="fit", **options):
        data = TranslationDataModule(val_fraction=0, **options)
        data.connect(Translator(models[model]), stage)
        data.load(stage)
        return data

    return load


def examples(data, split="train"):
    found = data.splits[split].examples
    return found.take(np.arange(len(found)), 0)


def pairs(data, split="train"):
    return [(each.text, *each.references) for each in examples(data, split)]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("train.en", "train.ro"),
        ("train.en.gz", "train.ro"),
        ("train.en_XX", "train.ro_RO.gz"),
        ("a.en-ro.en", "a.en-ro.ro"),
        ("b.eng.txt", "b.ron.txt"),
        ("train_en.txt", "train_ro.txt"),
        ("train.source", "train.target"),
    ],
)
def test_a_source_file_finds_its_translation(load, source, target):
    write(f"corpus/{source}", ENGLISH)
    write(f"corpus/{target}", ROMANIAN)
    assert pairs(load(train=f"corpus/{source}")) == pairs(load(train="corpus")) == PAIRS
    if source != "train.source":
        assert pairs(load(train="corpus", source_lang="ro", target_lang="en")) == [pair[::-1] for pair in PAIRS]


def test_a_folder_of_splits_and_languages(load):
    for split, count in (("train", 4), ("test", 2)):
        for language, lines in (("en", ENGLISH), ("ro", ROMANIAN), ("de", ENGLISH), ("ids", ENGLISH)):
            write(f"corpus/{split}.{language}", lines[:count])
    data = load(train="corpus")
    assert (pairs(data), pairs(data, "test")) == (PAIRS, PAIRS[:2])


def test_files_with_unrelated_names_are_paired_by_option(load):
    write("source.eng.txt", ENGLISH)
    write("reference.txt", ROMANIAN)
    assert pairs(load(stage="test", test="source.eng.txt", test_target="reference.txt"), "test") == PAIRS
    assert pairs(load(stage="predict", predict="source.eng.txt"), "predict") == [(line,) for line in ENGLISH]
    with pytest.raises(DataError, match=r"--data\.train_target"):
        load(train="source.eng.txt")


def test_different_line_counts_are_both_named(load):
    write("train.en", ENGLISH)
    write("train.ro", ROMANIAN[:3])
    with pytest.raises(DataError, match=r"train\.en has 4 lines and train\.ro has 3"):
        load(train="train.en", skip_bad_rows=True)


def test_empty_lines_and_stray_separators_never_shift_the_alignment(load):
    write("train.en", ["one", "", "three", "four\rstill\u2028four", "five"])
    write("train.ro", ["unu", "", "", "patru", "cinci"])
    with pytest.raises(DataError, match=r"train\.ro, line 3"):
        load(train="train.en")
    assert pairs(load(train="train.en", skip_bad_rows=True)) == [
        ("one", "unu"),
        ("four\rstill\u2028four", "patru"),
        ("five", "cinci"),
    ]


def test_columns_named_for_languages_in_any_order(load):
    write("nested.jsonl", [json.dumps({"id": 1, "translation": {"ro": "unu", "en": "one"}})])
    write("named.csv", ["Romanian,German,English", "unu,eins,one"])
    assert pairs(load(train="nested.jsonl")) == pairs(load(train="named.csv")) == [("one", "unu")]
    for header in ("ro-RO,en-US", "ro_text,en_text"):
        write("worded.csv", [header, "unu,one"])
        assert pairs(load(train="worded.csv")) == [("one", "unu")]
    write("numbered.csv", ["id,source,target", "1,one,satu"])
    assert pairs(load(train="numbered.csv", target_lang="id")) == [("one", "satu")]
    write("german.csv", ["en,de", "one,eins"])
    with pytest.raises(DataError, match=r"'de' is not --data\.target_lang"):
        load(train="german.csv")


@pytest.mark.parametrize("codes", [("en", "ro"), ("en_XX", "ro_RO")])
@pytest.mark.parametrize(
    ("model", "source", "target"),
    [
        ("t5", "translate English to Romanian: We read.</s>", "Noi citim.</s>"),
        ("mbart25", "We read.</s>en_XX", "Noi citim.</s>ro_RO"),
        ("mbart50", "en_XX We read.</s>", "ro_RO Noi citim.</s>"),
    ],
)
def test_each_family_gets_its_own_layout(load, codes, model, source, target):
    write("pair.tsv", ["en\tro", "We read.\tNoi citim."])
    data = load(model, train="pair.tsv", source_lang=codes[0], target_lang=codes[1])
    (example,) = examples(data)
    assert [data.tokenizer.decode(ids) for ids in (example.input_ids, example.target_ids)] == [source, target]


@pytest.mark.parametrize(("model", "known"), [("t5", "pt, ro, ru"), ("mbart25", "ro_RO"), ("mbart50", "ro_RO")])
def test_an_unknown_language_is_refused_with_the_known_ones(load, model, known):
    with pytest.raises(DataError, match=f"target_lang xx_YY.*{known}"):
        load(model, train="sample:translation", target_lang="xx_YY")


def test_mixed_romanian_spellings_are_reported(load):
    write("pair.tsv", ["en\tro", "and\tși", "also\tşi"])
    assert any("cedillas" in warning for warning in load(train="pair.tsv").warnings)


def test_a_table_that_is_named_for_a_language_is_still_a_table(load):
    write("ron.txt", ["Hi.\tSalut!\tby one", "Run!\tFugi!\tby another"])
    assert pairs(load(train="ron.txt")) == [("Hi.", "Salut!"), ("Run!", "Fugi!")]
