from datamodules import SpanCorruptionDataModule
from tests.datamodules.sources.reading import rows_of


def test_prose_is_not_taken_for_a_table_or_for_json():
    lines = ['[1] "Quoted, at the start', "text, and more", "a\tb, c", "{braces}, too"]
    assert rows_of("\n\n".join(lines), "corpus.raw", SpanCorruptionDataModule) == [(line,) for line in lines]
