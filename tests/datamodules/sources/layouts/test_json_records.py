import json

from datamodules import SpanCorruptionDataModule
from tests.datamodules.sources.reading import rows_of


def test_one_json_document_is_a_record_whatever_lists_it_holds():
    content = json.dumps({"title": "T", "text": "The body.", "authors": [{"name": "One"}, {"name": "Two"}]})
    assert rows_of(content, "a.json", SpanCorruptionDataModule) == [("The body.",)]
