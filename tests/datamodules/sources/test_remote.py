import gzip
import http.server
import threading
from pathlib import Path

import fsspec
import pytest

from datamodules import DataError
from datamodules.sources.remote import without_secrets
from tests.datamodules.sources.reading import HEADER, ROWS, read, rows_of, table


def test_a_remote_file_is_fetched_once_and_again_when_it_changes(monkeypatch):
    files, fetched = fsspec.filesystem("memory"), []
    original = type(files).get_file
    monkeypatch.setattr(type(files), "get_file", lambda self, *args: fetched.append(args[0]) or original(self, *args))
    files.pipe("/bucket/train.csv.gz", gzip.compress(table().encode()))
    for source in ("memory://bucket/train.csv.gz", "memory://bucket", "memory://bucket/*.gz"):
        assert rows_of(name=source, cache_dir="cache") == ROWS
    assert len(fetched) == 1
    files.pipe("/bucket/train.csv.gz", gzip.compress(table([HEADER, ROWS[0]]).encode()))
    assert rows_of(name="memory://bucket", cache_dir="cache") == ROWS[:1]


def test_a_signed_link_is_fetched_once_and_its_key_is_never_shown():
    fetched = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            fetched.append(self.command)

        def end_headers(self):
            if "tagged" in self.path:
                self.send_header("ETag", '"1"')
            super().end_headers()

    Path("served.csv").write_text(table())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        for query in ("tagged&key=secret1", "tagged&key=secret2", "key=secret1", "key=secret1", "key=secret2"):
            rows, account = read(name=f"{root}/served.csv?{query}", cache_dir="cache")
            assert rows == ROWS
            assert "secret" not in account.files[0]
        assert fetched.count("GET") == 3  # Without an ETag, the key may be what chooses the file.
        with pytest.raises(DataError, match=r"absent\.csv cannot be read: no such file"):
            read(name=f"{root}/absent.csv?key=secret")
        server.shutdown()


def test_only_secrets_leave_a_query():
    signed = "X-Amz-Signature=a&X-Amz-Date=b&AWSAccessKeyId=c&sig=d&sv=e&api_key=f&b4r3"
    assert (
        without_secrets(f"https://me:pw@host/a.csv?gid=7&{signed}&format=csv") == "https://host/a.csv?gid=7&format=csv"
    )


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:se/cret@bucket/a.csv", "s3://bucket/a.csv"),
        ("ftp://me:se@cret@host:21/a.csv", "ftp://host:21/a.csv"),
        ("https://secret@host/a.csv?key=secret", "https://host/a.csv"),
        ("az://box/a.csv?sig=secret", "az://box/a.csv"),
        ("https://host/a.csv?raw&author=a&keyword=b&ticket_type=c", None),
        ("https://host/a.csv?raw&Zq81kd02hs&apiKey=a&session_id=b&auth_code=c&Key-Pair-Id=d", "https://host/a.csv?raw"),
        ("abfs://box@account/a?.csv", None),
        ("http://host:8080/a@b.csv", None),
    ],
)
def test_a_url_loses_its_secrets_and_nothing_else(url, shown):
    assert without_secrets(url) == (shown or url)
