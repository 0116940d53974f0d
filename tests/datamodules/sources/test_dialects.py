import csv
import gzip

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.datamodules.sources.reading import HEADER, rows_of, table, zstd

CELLS = st.text("abc XYZ019é€,;|\t\"'\n\u2028\\", min_size=1, max_size=12).map(lambda cell: f"x{cell}")


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;|\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "My export\n", "\n\n"]),
    swapped=st.booleans(),
    compress=st.sampled_from([bytes, gzip.compress, zstd]),
)
def test_random_tables_in_random_dialects_read_back(
    rows, delimiter, ending, quoting, encoding, title, swapped, compress
):
    # With tabs, such a cell can look exactly like whole rows, and is then read as those.
    assume(delimiter != "\t" or not any("\t" in "".join(row) and "\n" in "".join(row) for row in rows))
    written = [row[::-1] if swapped else row for row in (HEADER, *rows)]
    content = title + table(written, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    assert rows_of(compress(content.encode(encoding))) == rows
