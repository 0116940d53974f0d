"""Files behind an fsspec URL. Each is fetched once, and again only when it has changed."""

import hashlib
import os
import re
from pathlib import Path

import fsspec
from filelock import FileLock

from datamodules.errors import DataError

_VERSION_FIELDS = (
    "size",
    "ETag",
    "etag",
    "md5Hash",
    "generation",
    "LastModified",
    "Last-Modified",
    "last_modified",
    "updated",
    "mtime",
    "created",
    "blob_id",
)


def is_url(source: str) -> bool:
    """Whether a source names a protocol."""
    return bool(re.match(r"[\w+:]+://", source))


def without_secrets(url: str) -> str:
    """A URL without its password and its query, which is where signed links keep their key."""
    if not is_url(url):
        return url
    # A password may hold an @ or a /. A name alone is a token over HTTP, and elsewhere a user or a container.
    url = re.sub(r"://[^/@:]*:(?!\d*(?:/|$))[^@]*(?:@[^/@]*)*@", "://", url)
    url = re.sub(r"(https?://)[^/]*@", r"\1", url)
    # Elsewhere a bare question mark belongs to a glob.
    return url.partition("?")[0] if url.startswith("http") else re.sub(r"\?[\w.-]+=.*", "", url)


def _failure(url: str, error: Exception) -> DataError:
    cause = str(error).replace(url, without_secrets(url)) or type(error).__name__
    if isinstance(error, FileNotFoundError):
        cause = "no such file or folder"
    return DataError(f"{without_secrets(url)} cannot be read: {cause}.")


def list_remote(url: str) -> tuple[list[str], str]:
    """The URLs of the files that `url` stands for, and the folder that they are in."""
    if url.startswith(("http://", "https://")):
        return [url], ""
    try:
        files, path = fsspec.url_to_fs(url)
        files.invalidate_cache()
        if re.search(r"[*?\[]", path):
            found = [name for name, info in files.glob(path, detail=True).items() if info["type"] == "file"]
            root = os.path.dirname(re.split(r"[*?\[]", path)[0])
        elif files.isfile(path):
            return [url], ""
        else:
            found, root = files.find(path), path
    except Exception as error:  # Each file system raises its own client's errors.
        raise _failure(url, error) from None
    # The path that fsspec gives back has lost the URL's host and user, where it had them.
    base = url[: url.rindex(path.strip("/"))]
    return [base + name.lstrip("/") for name in found], base + root.lstrip("/")


def fetch(url: str, cache_dir: Path) -> Path:
    """A local copy of a remote file."""
    try:
        files, path = fsspec.url_to_fs(url)
        info = files.info(path)
        version = [str(info[name]) for name in _VERSION_FIELDS if name in info]
        key = hashlib.sha256(repr((without_secrets(url), version)).encode()).hexdigest()[:32]
        copy = cache_dir / "downloads" / key
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{copy}.lock"):
            if not copy.exists():
                files.get_file(path, f"{copy}.partial")
                os.replace(f"{copy}.partial", copy)
    except Exception as error:
        raise _failure(url, error) from None
    return copy
