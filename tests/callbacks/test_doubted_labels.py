import json
from pathlib import Path
from types import SimpleNamespace

from callbacks.doubted_labels import DoubtingWriter
from tests.workbooks import rows_by_header


def test_only_a_prediction_that_repeats_a_doubted_label_is_marked():
    by_folds = [
        {"input": text, "target": "a", "prediction": "b", "label_probability": probability}
        for text, probability in (("repeated", 0.01), ("overruled", 0.01), ("close", 0.4))
    ]
    Path("folds.jsonl").write_text("".join(json.dumps(record) + "\n" for record in by_folds))
    predictions = {"repeated": "a", "overruled": "b", "close": "a", "new": "a"}
    writer = DoubtingWriter(Path("p.xlsx"))
    writer.fold_predictions = Path("folds.jsonl")
    trainer = SimpleNamespace(is_global_zero=True)
    writer.on_predict_start(trainer, None)
    writer._write([{"input": text, "prediction": label, "probability": 0.9} for text, label in predictions.items()])
    writer.on_predict_end(trainer, None)
    assert [row["needs_review"] for row in rows_by_header("p.xlsx")] == ["label likely wrong", None, None, None]
