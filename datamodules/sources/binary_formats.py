"""Recognises the formats that are not text, by a file's first bytes."""

import re
from pathlib import Path

from datamodules.errors import DataError
from datamodules.sources.arrow_rows import arrow_table, parquet_table, pickle_table
from datamodules.sources.excel_rows import excel_table
from datamodules.sources.table import ReadOptions, Shard, Table
from datamodules.sources.text import open_bytes

_REFUSED_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old Excel or a password-protected workbook. Save it as plain .xlsx or CSV",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive. Unpack it and give the folder",
    rb"%PDF-": "a PDF. Extract its text first",
    rb"version https://git-lfs": "a Git LFS pointer and not the data. Run git lfs pull",
}
_PICKLE_SIGNATURE = re.compile(rb"\x80[\x02-\x05]")
_TABLE_SIGNATURE = re.compile(
    rb"(?P<parquet>PAR1(?=[\x00-\x1f]))"
    rb"|(?P<arrow_file>ARROW1(?=\x00))"
    rb"|(?P<arrow_stream>\xff\xff\xff\xff)"
    rb"|(?P<zip>PK\x03\x04)"
)


def _first_bytes(path: Path, name: str) -> bytes:
    """Return the first bytes of a file, after unpacking it."""
    try:
        with open_bytes(path) as file:
            return file.read(512)
    except PermissionError:
        raise DataError(f"{name} cannot be read: permission denied.") from None
    except Exception:
        return b""  # Reading it as text reports the damage, with its line.


def _is_compressed(path: Path, signature: bytes) -> bool:
    """Return whether a file shows its signature only once it is unpacked."""
    with path.open("rb") as file:
        return file.read(len(signature)) != signature


def open_binary_table(shard: Shard, path: Path, options: ReadOptions) -> Table | None:
    """Open a pickle, a Parquet or Arrow file, or a workbook. Return None for a file that may be text."""
    first_bytes = _first_bytes(path, shard.name)
    for pattern, description in _REFUSED_FORMATS.items():
        if re.match(pattern, first_bytes):
            raise DataError(f"{shard.name} is {description}.")

    if _PICKLE_SIGNATURE.match(first_bytes) or shard.suffix in (".pkl", ".pickle"):
        if not options.trust_pickle:
            raise DataError(
                f"{shard.name} is a pickle, and loading it runs any code that it holds. "
                "If you trust it, pass --data.trust_pickle true."
            )
        return pickle_table(open_bytes(path), shard.name)

    signature = _TABLE_SIGNATURE.match(first_bytes)
    if signature is None:
        return None
    if _is_compressed(path, signature.group()):
        raise DataError(f"{shard.name} is a compressed Parquet, Arrow or Excel file. Unpack it first.")
    if signature["parquet"]:
        return parquet_table(path, shard.name)
    if signature["zip"]:
        return excel_table(path, shard.name, given_sheet=options.sheet, preferred_sheet=options.like.sheet)
    return arrow_table(path, shard.name, streamed=bool(signature["arrow_stream"]))
