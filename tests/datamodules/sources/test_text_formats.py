from datamodules import SpanCorruptionDataModule, TranslationDataModule
from tests.datamodules.sources.reading import rows_of


def test_prose_is_not_taken_for_a_table_or_for_json():
    lines = ['[1] "Quoted, at the start', "text, and more", "a\tb, c", "{braces}, too"]
    assert rows_of("\n\n".join(lines), "corpus.raw", SpanCorruptionDataModule) == [(line,) for line in lines]


def test_a_header_that_names_both_languages_is_not_taken_for_one_name():
    options = {"module": TranslationDataModule, "split": "predict", "source_lang": "en", "target_lang": "ro"}
    for header, delimiter in (("en\tro", "\t"), ("en_text,ro_text", ",")):
        assert rows_of(f"{header}\nGood day{delimiter}Ziua bună\n", **options) == [("Good day", "Ziua bună")]
