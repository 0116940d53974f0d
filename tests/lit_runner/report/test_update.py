"""`report` sets an earlier model against a later run, on the rows that the earlier one never saw."""

import re
import shutil
import tarfile
from contextlib import chdir
from pathlib import Path

import fsspec
import pytest
from sklearn.metrics import f1_score, root_mean_squared_error
from sklearn.preprocessing import MultiLabelBinarizer

import lit_runner
from tests.support import ROOT, contents, read_jsonl, record_of, run, sample_of, slow, task, write_csv, write_tags

OLD = [(f"{word} {number}", word) for number in range(6) for word in ("river", "bank")]
ADDED = [(f"{word} {number}", word) for number in range(6, 10) for word in ("river", "bank")]
NEW_CLASS = [(f"water {number}", "<b>water</b>") for number in range(4)]


def fit(models, run_dir, rows, name="classification", header=("text", "label"), **options):
    """Train on rows.csv, which is edited in place each time."""
    options = {"trainer__max_steps": 2, "model__fit_head": name != "qna" or ...} | options
    if "folds" not in options:
        options.setdefault("data__val_fraction", 0)
    source = write_tags("rows.jsonl", rows) if name == "tagging" else write_csv("rows.csv", [header, *rows])
    run("fit", *task(name, models, run_dir=run_dir, data__train=source, **options))


def report(capsys, *args):
    """What the command prints. It writes no page, which takes longer than all else."""
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lit_runner.commands.report.render", lambda *_: "")
        run("report", *args)
    return capsys.readouterr().out


def scores_in(text):
    return [pytest.approx((float(a), float(b)), abs=1e-4) for a, b in re.findall(r"went from (\S+) to (\S+),", text)]


def answers(run_dir, records):
    return [record["prediction"] for record in lit_runner.load(run_dir).predict([row["input"] for row in records])]


def accuracies(records):
    old = zip(answers("january", records), records, strict=True)
    return (
        sum(answer == record["target"] for answer, record in old) / len(records),
        sum(record["prediction"] == record["target"] for record in records) / len(records),
    )


@pytest.fixture(scope="module")
def _months(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("months")
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr("lit_runner.fitting.watching.write_report", lambda folder: False)
        fit(models, "january", OLD, folds=2)
        corrected = [(OLD[0][0], "bank"), *OLD[1:]]
        rows = [*corrected, *ADDED, *NEW_CLASS, ("RIVER  1", "river")]
        fit(models, "february", rows, header=("message", "category"), folds=2, model__pretrained=models["roberta"])
        Path("rows.csv").unlink()
    return folder


@pytest.fixture
def months(_months):
    """Two runs that have been moved, whose file is gone. The second has other columns and another tokenizer."""
    shutil.copytree(_months, ".", dirs_exist_ok=True)


def test_the_old_model_is_scored_on_just_the_rows_that_it_never_saw(months, capsys):
    before = contents("january"), contents("february")
    text = report(capsys, "january", "february")
    assert report(capsys, "february", "january") == text
    assert (contents("january"), contents("february")) == before
    new_rows = read_jsonl("february/cv_predictions.jsonl")[12:24]
    assert scores_in(text)[:2] == [accuracies(new_rows), accuracies(new_rows[:8])]
    assert text.startswith("february against january: ")
    assert "on the 12 rows that january never trained on" in text
    assert "13 more are left out" in text
    assert "New class '<b>water</b>'" in text
    assert re.search(r"<b>water</b> +4 +- +[01]\.\d\d +new", text)
    old_classes = new_rows[:8]
    targets = [row["target"] for row in old_classes]
    (f1,) = f1_score(targets, answers("january", old_classes), labels=["river"], average=None, zero_division=0)
    assert re.search(rf"river +4 +{f1:.2f} ", text)
    assert re.search(r"on the old rows: .*\n.* on the 13 rows that both have", text)


@pytest.mark.report
def test_the_page_says_the_same(months, capsys, opened):
    run("report", "january", "february")
    page = opened("comparison.html")
    _, evidence, new_class, *_ = capsys.readouterr().out.splitlines()
    assert evidence.strip() in page.inner_text(".best") and new_class.strip() in page.inner_text(".best")
    assert page.locator("table").first.locator("td").all_inner_texts()[:3] == ["<b>water</b>", "4", "-"]


def test_folders_behind_a_url(months, capsys, tmp_path):
    for name in ("january", "february"):
        fsspec.filesystem("memory").put(name, f"{tmp_path}/{name}", recursive=True)
    remote = report(capsys, f"memory://{tmp_path}/february", f"memory://{tmp_path}/january")
    assert remote == report(capsys, "january", "february")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda: shutil.rmtree("january/model"), "january has no model/"),
        (lambda: Path("january/model/model.safetensors").write_text("?"), "Cannot load"),
        (lambda: Path("january/training-inputs.npz").unlink(), "--earlier_data"),
        (lambda: Path("february/cv_predictions.jsonl").write_text("{}\n"), "is damaged"),
    ],
)
def test_what_is_missing_is_named(months, capsys, damage, reason):
    damage()
    text = report(capsys, "january", "february")
    assert "went from" not in text
    assert reason in text.partition("not tested.")[2]


def test_held_out_rows_stand_in_for_folds_and_the_rows_of_ancestors_are_left_out(months, models, capsys):
    fit(models, "middle", ADDED, model__pretrained="january/model")
    later = [(f"{word} {number}", word) for number in range(10, 14) for word in ("river", "bank")]
    options = {"data__val_fraction": 0.5, "val_every_n_steps": 1, "trainer__max_steps": 3}
    fit(models, "march", [*OLD, *ADDED, *later], **options)
    shutil.rmtree("january")
    Path("middle").rename("january")
    Path("rows.csv").unlink()
    best_step = record_of("march")["best"]["step"]
    assert {path.stem for path in Path("march/samples").glob("*.jsonl")} == {f"step-{best_step}", "step-3"}
    held_out = [
        row for row in read_jsonl(f"march/samples/step-{best_step}.jsonl") if (row["input"], row["target"]) in later
    ]
    text = report(capsys, "march", "january")
    assert scores_in(text) == [accuracies(held_out)]
    assert f"on the {len(held_out)} rows that january never trained on" in text
    assert "chose its checkpoint by them" in text


def test_without_new_rows_the_folds_are_scored_by_the_corrected_labels(months, models, capsys):
    corrected = [(text, "water" if number < 4 else label) for number, (text, label) in enumerate(OLD)]
    fit(models, "march", corrected, folds=2)
    text = report(capsys, "march", "january")
    old_folds = zip(read_jsonl("january/cv_predictions.jsonl"), corrected, strict=True)
    old_score = sum(record["prediction"] == label for record, (_, label) in old_folds) / 12
    assert scores_in(text)[0] == (old_score, record_of("march")["cross_validation"]["value"])
    assert "march has scored no row that is new to january" in text
    assert "4 of the rows have been edited" in text
    Path("january/cv_predictions.jsonl").unlink()
    assert "march has held out no row that is new to january" in report(capsys, "march", "january")


@pytest.mark.slow
def test_a_new_row_of_a_group_that_the_old_model_knows_is_left_out(months, models, capsys):
    rows = [(text, label, int(text.split()[1]) % 8) for text, label in (*OLD, *ADDED)]
    fit(models, "march", rows, header=("text", "label", "customer"), data__group_column="customer", folds=2)
    assert "on the 4 rows that january never trained on" in report(capsys, "january", "march")


@pytest.mark.slow
def test_a_shared_test_compares_models_with_other_classes(months, capsys):
    test = write_csv("test.csv", [("text", "label"), ("river 20", "river"), ("bank 20", "bank")])
    for name in ("january", "february"):
        run("test", f"--config={name}/config.yaml", f"--data.test={test}")
    text = report(capsys, "january", "february")
    assert "on the 2 test examples" in text and "never trained on" in text


@pytest.mark.slow
def test_another_template_is_not_taken_for_new_rows(months, models, capsys):
    fit(models, "march", OLD, data__input_template="about: {text}", folds=2)
    assert "not tested. They differ in" in report(capsys, "january", "march")


@pytest.mark.slow
def test_a_run_of_an_older_release_has_its_rows_read_again(models, capsys):
    with tarfile.open(ROOT / "tests/stored/format-1.tar.xz") as files:
        files.extractall(filter="data")
    old_file = Path("classification/data.csv")
    rows = old_file.read_text() + "".join(f"a new parcel {number},delivery\n" for number in range(5))
    Path("new.csv").write_text(rows)
    run("fit", *task("classification", models, data__train="new.csv", folds=2, trainer__max_steps=1))
    for args in ([], ["--earlier_data=new.csv"]):
        assert "The rows that finished was trained on are not known" in report(
            capsys, "classification/finished", "run", *args
        )
    text = report(capsys, "classification/finished", "run", f"--earlier_data={old_file}")
    assert "on the 5 rows that finished never trained on" in text


def test_label_sets_are_compared_with_and_without_a_new_label(models, capsys):
    both = [(f"river bank {number}", "river|bank") for number in range(3)]
    fit(models, "january", [*OLD, *both], "multi-label")
    fit(
        models,
        "february",
        [*OLD, *both, *ADDED, ("water 1", "water|bank"), ("water 2", "water")],
        "multi-label",
        folds=2,
    )
    rows = read_jsonl("february/cv_predictions.jsonl")[15:]
    sides = (answers("january", rows), [row["prediction"] for row in rows])

    def f1(labels, predictions):
        def encode(sets):
            return MultiLabelBinarizer(classes=labels).fit_transform([set(labels) & set(each) for each in sets])

        return f1_score(encode([row["target"] for row in rows]), encode(predictions), average="macro")

    expected = [tuple(f1(labels, side) for side in sides) for labels in (["bank", "river", "water"], ["bank", "river"])]
    text = report(capsys, "january", "february")
    assert scores_in(text) == expected
    assert "New label 'water'" in text


def test_entities_are_compared_by_type_on_the_words_as_given(models, capsys):
    old = [(f"the river-bank {number}", "O B-PLACE O") for number in range(8)]
    added = [(f"Ann's river-bank {number}", "B-PERSON B-PLACE O") for number in range(6)]
    fit(models, "january", [("the river 0", "O B-PLACE O"), ("a bank 1", "O B-PLACE O")], "tagging")
    fit(models, "february", [*old, *added], "tagging", folds=2)
    text = report(capsys, "january", "february")
    assert scores_in(text)[0].expected[1] == pytest.approx(record_of("february")["cross_validation"]["value"], abs=1e-4)
    assert "New entity type 'PERSON'" in text
    assert re.search(r"PERSON +6 +- .*\n +PLACE +14 ", text)


@pytest.mark.parametrize("name", [slow("regression"), slow("qna")])
def test_a_task_without_labels(models, capsys, name):
    rows = [(f"river {number}", number % 3 + 0.5) for number in range(16)]
    options = {"header": ("input", "target"), "data__input_template": "about: {input}" if name == "qna" else ...}
    fit(models, "january", rows[:8], name, **options)
    fit(models, "february", rows, name, folds=2, **options)
    text = report(capsys, "january", "february")
    assert "on the 8 rows that january never trained on" in text and "F1 by" not in text
    if name == "regression":
        new_rows = read_jsonl("february/cv_predictions.jsonl")[8:]
        sides = (answers("january", new_rows), [row["prediction"] for row in new_rows])
        targets = [row["target"] for row in new_rows]
        errors = [root_mean_squared_error(targets, side) for side in sides]
        assert scores_in(text)[0].expected == pytest.approx(errors, rel=1e-3)
        assert "RMSE (lower is better)" in text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["extractive-qa", "translation"])
def test_the_old_rows_of_other_tasks_are_recognised(models, capsys, name):
    lines = sample_of(name).read_text().splitlines(keepends=True)
    source = Path(sample_of(name).name)
    for run_dir, count, options in (("january", 20, {"data__val_fraction": 0}), ("february", 28, {"folds": 2})):
        source.write_text("".join(lines[: 1 + count]))
        run("fit", *task(name, models, run_dir=run_dir, data__train=source, trainer__max_steps=1, **options))
    assert "on the 8 rows that january never trained on" in report(capsys, "january", "february")
