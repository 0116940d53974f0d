"""Labels, sets of labels and tags, in the shapes that people have them."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from datamodules import ClassificationDataModule, DataError, MultiLabelDataModule, TaggingDataModule
from lit_models import BertClassifier, MultiLabelClassifier, Tagger

TEXTS = [f"The river rose on day {n}, and fell again." for n in range(8)]
CLASSES = ["good", "bad"] * 4
SETS = [["a", "b c"], ["a"], [], ["b c"]] * 2
MODULES = {
    ClassificationDataModule: BertClassifier,
    MultiLabelDataModule: MultiLabelClassifier,
    TaggingDataModule: Tagger,
}


def save(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def lines(rows, between="\t"):
    return "".join(between.join(map(str, row)) + "\n" for row in rows)


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def read(models):
    """The data module, and what the model would predict for its training rows if it were always right."""

    def read(cls, train, names=None, **options):
        module, data = MODULES[cls](models["bert"], label_names=names), cls(train=train, val_fraction=0, **options)
        data.prepare(module, "fit")
        examples, names = data.splits["train"].examples, np.array(module.label_names)
        examples = examples.take(np.arange(len(examples)), 0)
        if cls is TaggingDataModule:
            return data, [names[each.token_labels[each.first_tokens]].tolist() for each in examples]
        return data, [
            (e.text, names[e.label == 1 if cls is MultiLabelDataModule else e.label].tolist()) for e in examples
        ]

    return read


def studio(results, texts=TEXTS):
    return [
        {
            "id": n,
            "annotations": [{"result": [{"from_name": "f", "value": each} for each in values]}],
            "data": {"text": text},
        }
        for n, (text, values) in enumerate(zip(texts, results, strict=True))
    ]


ROWS = list(zip(TEXTS, CLASSES, strict=True))
CLASS_FILES = {
    "label first": {"d/a.tsv": lines(row[::-1] for row in ROWS)},
    "fastText": {"d/a.txt": lines(((f"__label__{label}", text) for text, label in ROWS), " ")},
    "a folder a class": {f"d/train/{label}/{n}.txt": text + "\r\n" for n, (text, label) in enumerate(ROWS)}
    | {"d/train/unsup/1.txt": "No label.", "d/train/urls_good.txt": "http://example.com"},
    "Label Studio": {"d/a.json": studio([{"choices": [label]}] for label in CLASSES)},
    "GLUE": {
        "d/train.tsv": lines([("sentence", "label"), *ROWS]),
        "d/dev.tsv": lines([("sentence", "label"), *ROWS[:2]]),
        "d/dev_ids.tsv": "17\t18\n19\t20\n",
        "d/test.tsv": lines([("index", "sentence"), *enumerate(TEXTS)]),
    },
}


@pytest.mark.parametrize("layout", CLASS_FILES)
def test_classes(read, layout):
    save(CLASS_FILES[layout])
    data, rows = read(ClassificationDataModule, "d")
    assert sorted(rows) == ROWS
    notes = [each for each in data.warnings if "left out" in each.lower()]
    assert len(notes) == {"GLUE": 2, "a folder a class": 1}.get(layout, 0)
    assert list(data.splits) == ["train", *["val"] * (layout == "GLUE")]


def test_folders_of_tables_are_not_classes_and_a_test_file_that_is_asked_for_needs_labels(read):
    save(
        {f"d/{year}/a.txt": lines([("text", "label"), *ROWS]) for year in (2020, 2021)}
        | {"t.tsv": CLASS_FILES["GLUE"]["d/test.tsv"]}
    )
    assert read(ClassificationDataModule, "d")[1] == ROWS * 2
    with pytest.raises(DataError, match="no column for the target"):
        read(ClassificationDataModule, "d", test="t.tsv")


SET_ROWS = list(zip(TEXTS, SETS, strict=True))
FLAGS = [(text, int("a" in each), int("b c" in each)) for text, each in SET_ROWS]
SET_FILES = {
    "a list": ("a.jsonl", jsonl({"text": text, "labels": each} for text, each in SET_ROWS)),
    **{
        mark: ("a.tsv", lines([("text", "tags"), *((text, mark.join(each)) for text, each in SET_ROWS)]))
        for mark in ("|", "; ", ",")
    },
    "from pandas": ("a.csv", pd.DataFrame(SET_ROWS, columns=["text", "labels"]).to_csv()),
    "from NumPy": ("a.tsv", lines([("text", "labels"), *((text, np.array(each)) for text, each in SET_ROWS)])),
    "flags": ("a.tsv", lines([("id", "comment", "a", "b c"), *((n, *row) for n, row in enumerate(FLAGS))])),
    "an object": ("a.jsonl", jsonl({"text": text, "labels": {"a": bool(a), "b c": bool(b)}} for text, a, b in FLAGS)),
    "Label Studio": ("a.json", studio([{"choices": each}] * bool(each) for each in SETS)),
}


@pytest.mark.parametrize("layout", SET_FILES)
def test_sets(read, layout):
    name, content = SET_FILES[layout]
    save({name: content})
    assert read(MultiLabelDataModule, name)[1] == SET_ROWS


def test_numbered_labels_get_names_from_an_option_or_a_file_beside_them(read):
    numbered = [
        (text, ",".join(str(["a", "b c"].index(name)) for name in each), f"x{n}")
        for n, (text, each) in enumerate(SET_ROWS)
    ]
    save(
        {
            "d/train.tsv": lines(numbered),
            "d/labels.txt": "a\nb c\n",
            "hot.jsonl": jsonl({"text": t, "labels": [a * 1.0, b * 1.0]} for t, a, b in FLAGS),
        }
    )
    data, rows = read(MultiLabelDataModule, "d")
    assert (rows, [each for each in data.warnings if "labels.txt" in each]) == (SET_ROWS, [])
    assert (
        read(MultiLabelDataModule, "d/train.tsv", ["a", "b c"])[1]
        == read(MultiLabelDataModule, "hot.jsonl", ["a", "b c"])[1]
        == SET_ROWS
    )
    save({"val.tsv": lines([*numbered, ("The sea is calm.", 2, "y")])})
    with pytest.raises(DataError, match=r"val\.tsv, line 9: the label 2 has no name"):
        read(MultiLabelDataModule, "d", val="val.tsv")


def test_a_flag_may_have_a_targets_name_and_a_lone_float_is_no_flag(read):
    save({"a.tsv": lines([("text", "price", "quality"), *FLAGS])})
    assert read(MultiLabelDataModule, "a.tsv")[1][0][1] == ["price", "quality"]
    pd.DataFrame({"text": TEXTS, "labels": [0, 1, 2, None] * 2}).to_csv("a.csv")
    rows = read(MultiLabelDataModule, "a.csv")[1]
    assert [list(map(float, labels)) for _, labels in rows[:4]] == [[0], [1], [2], []]


def test_rows_without_the_field_of_the_labels_are_counted(read):
    save({"a.jsonl": SET_FILES["a list"][1] + jsonl([{"text": "The sea.", "lables": ["a"]}])})
    assert "1 row(s) have nothing in the field of the labels" in str(read(MultiLabelDataModule, "a.jsonl")[0].warnings)


def test_separators_and_columns_can_be_given(read):
    save(
        {
            "a.tsv": lines([("text", "tags"), *zip(TEXTS, ["x,y z", "z"] * 4, strict=True)]),
            "b.tsv": lines([("text", "a", "b c", "seen"), *((*row, 1) for row in FLAGS)]),
        }
    )
    assert read(MultiLabelDataModule, "a.tsv", label_separator="space")[1][0][1] == ["x,y", "z"]
    assert "exactly one label" in str(read(MultiLabelDataModule, "a.tsv", label_separator="|")[0].warnings)
    assert read(MultiLabelDataModule, "b.tsv", target_column=["a", 2])[1] == SET_ROWS


WORDS = [["#", "New", "York", "is", "big"], ["Oslo", "."]]
TAGS = [["O", "B-LOC", "I-LOC", "O", "O"], ["B-LOC", "O"]]
SPANS = [[[2, 10, "LOC"]], [[0, 4, "LOC"]]]
RAW = ["# New York is big", "Oslo."]


def conll(form, between="\n"):
    return between.join(
        "".join(form.format(word=word, tag=tag, n=n) + "\n" for n, (word, tag) in enumerate(zip(*each, strict=True), 1))
        for each in zip(WORDS, TAGS, strict=True)
    )


def spans(*keys):
    return [[dict(zip(keys, span, strict=True)) for span in each] for each in SPANS]


TAG_FILES = {
    "two columns": ("a.txt", conll("{word}\t{tag}", "\t\n")),
    "CoNLL-2003": (
        "eng.train",
        "-DOCSTART- -X- -X- O\n\n" + conll("{word} NN B-NP {tag}", "\n-DOCSTART- -X- -X- O\n\n"),
    ),
    "Universal NER": ("a.iob2", conll("{n}\t{word}\t{tag}\t-\tsomeone")),
    "a header": ("a.tsv", "word\ttag\n" + conll("{word}\t{tag}")),
    "CoNLL-U": ("a.conllu", "# sent_id = 1\n1-2" + "\t_" * 9 + "\n" + conll("{n}\t{word}\t_\t{tag}" + "\t_" * 6)),
    "lists": (
        "a.jsonl",
        jsonl({"id": 1, "tokens": w, "pos_tags": w, "ner_tags": t} for w, t in zip(WORDS, TAGS, strict=True)),
    ),
    "lists in CSV": ("a.csv", pd.DataFrame({"words": WORDS, "tags": TAGS}).to_csv(index=False)),
    "spaces": (
        "a.tsv",
        lines([("sentence", "tags"), *((" ".join(w), " ".join(t)) for w, t in zip(WORDS, TAGS, strict=True))]),
    ),
    "doccano": ("a.jsonl", jsonl({"text": text, "label": each} for text, each in zip(RAW, SPANS, strict=True))),
    "doccano's relations": (
        "a.jsonl",
        jsonl(
            {"text": t, "entities": e, "relations": []}
            for t, e in zip(RAW, spans("start_offset", "end_offset", "label"), strict=True)
        ),
    ),
    "Label Studio": (
        "a.json",
        studio([[{"start": s, "end": e, "labels": [n]} for s, e, n in each] for each in SPANS], RAW),
    ),
}


@pytest.mark.parametrize("layout", TAG_FILES)
def test_tags(read, layout):
    name, content = TAG_FILES[layout]
    save({name: content})
    data, rows = read(TaggingDataModule, name)
    assert (rows, data.labels.names) == (TAGS, ["O", "B-LOC", "I-LOC"])


def test_tags_of_a_data_set_keep_their_names_and_a_column_can_be_chosen(read):
    names = ["O", "I-LOC", "B-LOC"]
    features = {
        "tokens": datasets.Sequence(datasets.Value("string")),
        "ner_tags": datasets.Sequence(datasets.ClassLabel(names=names)),
    }
    data, rows = read(
        TaggingDataModule, datasets.Dataset.from_dict({"tokens": WORDS, "ner_tags": TAGS}, datasets.Features(features))
    )
    assert (rows, data.labels.names) == (TAGS, names)
    save({"a.conll": conll("{word} {tag} x")})
    assert read(TaggingDataModule, "a.conll", target_column=1)[1] == TAGS


@pytest.mark.parametrize("tag", ["LOC-I", "LOC", "0"])
def test_a_tag_that_is_spelled_unlike_the_others_stops_the_run(read, tag):
    with pytest.raises(DataError, match=f"the tag '{tag}' is not spelled like 'B-LOC'"):
        read(TaggingDataModule, [{"tokens": ["To", "New", "York"], "tags": ["O", "B-LOC", tag]}])


def test_a_span_inside_a_word_is_trained_as_marked(read):
    data, rows = read(
        TaggingDataModule, [{"text": "Parisian bread", "label": [[0, 5, "LOC"]]}, {"text": "None", "label": []}]
    )
    assert rows == [["B-LOC", "O", "O"], ["O"]]
    assert data.labels.splitting.suffixes == ("ian",)


GOOD = jsonl({"text": text, "label": each} for text, each in zip(RAW, SPANS, strict=True))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": ["a", "b"], "label": ["O"]}, r"1 tag\(s\) for 2 word"),
        ({"text": ["a", "b"], "label": []}, r"0 tag\(s\) for 2 word"),
        ({"text": "Oslo", "label": [[0, 9, "LOC"]]}, "the span from 0 to 9 lies outside its text"),
        (
            {"text": "New York", "label": [[0, 8, "LOC"], [4, 8, "LOC"]]},
            "the span 'York' overlaps another.*--data.keep_outer_spans true",
        ),
        (
            {"text": "to Oslo", "label": [{"start": 2, "end": 6, "label": "LOC", "text": "Oslo"}]},
            "the span .* as it says",
        ),
        ({"text": "Oslo", "label": [[0, 4, "CITY"]]}, "the label 'B-CITY' was not seen in training"),
        ({"text": "Oslo", "entities": [[0, 4, "LOC"]]}, "it has no tags"),
    ],
)
def test_bad_tags_get_their_line(read, row, message):
    save({"a.jsonl": GOOD, "val.jsonl": GOOD + jsonl([row])})
    with pytest.raises(DataError, match=rf"val\.jsonl, line 3: {message}"):
        read(TaggingDataModule, "a.jsonl", val="val.jsonl")


@pytest.mark.parametrize(
    ("cls", "name", "content", "message"),
    [
        (TaggingDataModule, "a.conll", conll("{word} {tag}") + "\nOslo B-LOC\nis\n", r"line 11: 1 column\(s\)"),
        (TaggingDataModule, "a.jsonl", jsonl([{"tokens": ["a", "b"], "tags": [0, 1]}]), "the tags are numbers"),
        (
            MultiLabelDataModule,
            "a.tsv",
            lines([("text", "a", "b"), *FLAGS, ("The sea.", 0, -1)]),
            "line 10: .* 'b' holds '-1'",
        ),
        (
            MultiLabelDataModule,
            "a.jsonl",
            jsonl({"text": t, "labels": [0, 1, 0, 1][: 4 - (n == 7)]} for n, t in enumerate(TEXTS)),
            "line 8: 3 flags where the rows before it have 4",
        ),
        (
            ClassificationDataModule,
            "a.json",
            [*studio([[{"choices": ["x"]}]] * 8), {"id": 9, "annotations": [], "data": {"text": "a"}}],
            "task 9 has not been",
        ),
        (
            ClassificationDataModule,
            "a.jsonl",
            jsonl({"text": t, "labels": ["a", "b"]} for t in TEXTS),
            r"multi-label\)\. Most rows fail, so check the columns and the --config\.$",
        ),
    ],
)
def test_other_bad_files(read, cls, name, content, message):
    save({name: content})
    with pytest.raises(DataError, match=message):
        read(cls, name)


def test_empty_cells_of_labels_are_counted_or_left_out(read):
    Path("a.csv").write_text("text,labels\nThe river rose.,a;b\nThe sea is calm.,\nThe lake froze.,b\n")
    assert "1 row(s) have nothing in the field of the labels" in str(read(MultiLabelDataModule, "a.csv")[0].warnings)
    data, rows = read(MultiLabelDataModule, "a.csv", unlabelled=[None])
    assert len(rows) == 2 and "have nothing" not in str(data.warnings)
