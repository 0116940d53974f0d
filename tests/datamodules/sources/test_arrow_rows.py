import datasets
import pyarrow as pa
import pyarrow.parquet as pq

from tests.datamodules.sources.reading import ROWS, rows_of


def test_typed_formats_give_text():
    columns = {"question": [row[0] for row in ROWS], "answer": [7, 8, 9, 10], "score": [1.0] * 4}
    pq.write_table(pa.table(columns), "parquet.bin")
    with pa.ipc.new_file("file.arrow", pa.table(columns).schema) as writer:
        writer.write_table(pa.table(columns))
    datasets.Dataset.from_dict(columns).save_to_disk("saved")
    for name in ("parquet.bin", "file.arrow", "saved", "saved/data-00000-of-00001.arrow"):
        assert rows_of(name=name) == [(row[0], str(n)) for n, row in enumerate(ROWS, 7)]
    assert rows_of(name="parquet.bin", target_column="score")[0][1] == "1.0"
