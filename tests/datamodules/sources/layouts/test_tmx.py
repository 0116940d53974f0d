import pytest

from datamodules import DataError, TranslationDataModule
from tests.datamodules.sources.layouts.text_rows import read

TMX = """<?xml version="1.0" encoding="UTF-16"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"><header/><body>
<tu><note>a note</note><tuv xml:lang="ro-RO"><seg>Ceai &amp; lapte.</seg></tuv>
<tuv xml:lang="EN-US"><seg>Tea <bpt i="1">&lt;b></bpt>&amp;<ept i="1">&lt;/b></ept> <hi>milk</hi>.</seg></tuv></tu>
{}</body></tmx>"""


def test_tmx():
    assert read(TMX.format(""), "a.tmx", cls=TranslationDataModule) == [("Tea & milk.", "Ceai & lapte.")]
    for more, words in (
        ("<tu>", "line 6: broken XML"),
        ('<tu><tuv lang="en-US"><seg>A</seg></tuv></tu>', "line 6: the target"),
    ):
        with pytest.raises(DataError, match=words):
            read(TMX.format(more), "a.tmx", cls=TranslationDataModule)
