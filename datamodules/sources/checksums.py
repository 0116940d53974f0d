"""Hashes of files: to name a source by its content, and to notice damage in the cache."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

_REMEMBER_FROM = 64 * 2**20


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digest(path: Path, cache_dir: Path) -> str:
    """Hash a file. A large one is read again only when the file system shows a change."""
    stat = path.stat()
    stamp = repr((path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    memo = cache_dir / "digests" / hashlib.sha256(stamp.encode()).hexdigest()
    if memo.exists() and len(digest := memo.read_text(errors="replace")) == 64 and digest.isalnum():
        return digest
    digest = _sha256(path)
    if stat.st_size >= _REMEMBER_FROM:
        with suppress(OSError):  # The cache may be one that others have built.
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(digest)
    return digest


def record(files: list[Path], listing: Path) -> None:
    """Write down the hashes of files beside `listing`, once they are on the disk and a power cut cannot undo them."""
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
    listing.write_text(json.dumps({path.name: _sha256(path) for path in files}))


def hold(listing: Path, cache_dir: Path) -> bool:
    """Whether the files that `record` listed are as they were."""
    try:
        recorded = json.loads(listing.read_bytes())
        return all(file_digest(listing.with_name(name), cache_dir) == digest for name, digest in recorded.items())
    except (OSError, ValueError):
        return False
