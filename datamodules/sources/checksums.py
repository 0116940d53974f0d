"""Hashes files, to name a source by its content and to notice damage in the cache."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

_LARGE_FILE_BYTES = 64 * 2**20
_DIGEST_LENGTH = 64


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digest(path: Path, cache_dir: Path) -> str:
    """Hash a file. A large one is read again only when the file system shows a change."""
    stat = path.stat()
    stamp = repr((path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    digest_file = cache_dir / "digests" / hashlib.sha256(stamp.encode()).hexdigest()
    if digest_file.exists():
        digest = digest_file.read_text(errors="replace")
        if len(digest) == _DIGEST_LENGTH and digest.isalnum():
            return digest

    digest = _sha256(path)
    if stat.st_size >= _LARGE_FILE_BYTES:
        with suppress(OSError):  # The cache may be a read-only one that others have built.
            digest_file.parent.mkdir(parents=True, exist_ok=True)
            digest_file.write_text(digest)
    return digest


def record(files: list[Path], listing: Path) -> None:
    """Write the hashes of `files` into `listing`, which lies in the same folder.

    The files are flushed to the disk first, so that a power cut cannot undo what the listing says.
    """
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
    digests = {path.name: _sha256(path) for path in files}
    listing.write_text(json.dumps(digests))


def are_intact(listing: Path, cache_dir: Path) -> bool:
    """Return whether the files that `record` wrote into `listing` still have their hashes."""
    try:
        digests = json.loads(listing.read_bytes())
        return all(file_digest(listing.with_name(name), cache_dir) == digest for name, digest in digests.items())
    except (OSError, ValueError):
        return False
