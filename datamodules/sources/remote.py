"""Files behind an fsspec URL. Each is fetched once, and again unless the store shows it to be unchanged."""

import hashlib
import os
import re
from pathlib import Path

import fsspec
from filelock import FileLock

from datamodules.errors import DataError
from datamodules.sources import checksums

# A size alone does not show that a file is the one that it was.
_CONTENT_FIELDS = ("ETag", "etag", "md5Hash", "Content-MD5", "Digest", "generation", "blob_id")
_VERSION_FIELDS = (*_CONTENT_FIELDS, "LastModified", "Last-Modified", "last_modified", "updated", "mtime", "created")
# Keys and passwords, and all parts of the signed links of S3, CloudFront, Google and Azure.
_SECRET_PARAMETER = re.compile(
    r".*(secret|passw|credential|signature).*|auth([-_].*|orization)?|sig|code|pass|hash|key-pair-id"
    r"|.*(key|token|pwd|auth|session|jwt|hmac|ticket)([-_]?id)?"
    r"|x-(amz|goog)-.*|expires|policy|googleaccessid|s[vrpets]|spr|srt|sip|sk(oid|tid|[tesv])",
    re.IGNORECASE,
)


def is_url(source: str) -> bool:
    """Whether a source names a protocol."""
    return bool(re.match(r"[\w+:]+://", source))


def _is_public(name: str, equals: str) -> bool:
    """A parameter without a value is a token, unless it is a short word such as `raw`."""
    return not _SECRET_PARAMETER.fullmatch(name) and bool(equals or re.fullmatch("[a-z]{1,8}", name))


def without_secrets(url: str) -> str:
    """A URL without its password, and without the keys and signatures in its query."""
    if not is_url(url):
        return url
    # A password may hold an @ or a /. A name alone is a token over HTTP, and elsewhere a user or a container.
    url = re.sub(r"://[^/@:]*:(?!\d*(?:/|$))[^@]*(?:@[^/@]*)*@", "://", url)
    url = re.sub(r"(https?://)[^/]*@", r"\1", url)
    # Elsewhere a bare question mark belongs to a glob.
    if not url.startswith("http") and not re.search(r"\?[\w.-]+=", url):
        return url
    address, _, query = url.partition("?")
    kept = [part for part in query.split("&") if _is_public(*part.partition("=")[:2])]
    return f"{address}?{'&'.join(kept)}" if kept else address


def _failure(url: str, error: BaseException) -> DataError:
    # fsspec turns every failure over HTTP into a missing file.
    error = (error.__cause__ or error) if url.startswith("http") else error
    if (status := getattr(error, "status", None)) and status != 404:
        advice = ". Check the link's key, which may have expired" if status in (401, 403) else ""
        cause = f"the server answers {status} {getattr(error, 'message', '')}".strip() + advice
    elif isinstance(error, FileNotFoundError) or status:
        cause = "no such file or folder"
    else:
        cause = re.sub(r"\w+://\S+", lambda found: without_secrets(found[0]), str(error)) or type(error).__name__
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
        elif not url.endswith("/") and files.isfile(path):
            return [url], ""
        else:
            found, root = files.find(path), path
    except Exception as error:  # Each file system raises its own client's errors.
        raise _failure(url, error) from None
    # S3's console marks a folder with an empty object of its name.
    found = [name for name in found if not name.endswith("/") and name != root.rstrip("/")]
    # The path that fsspec gives back has lost the URL's host and user, where it had them.
    base = url[: url.rindex(path.strip("/"))]
    return [base + name.lstrip("/") for name in found], base + root.lstrip("/")


def fetch(url: str, cache_dir: Path) -> Path:
    """A local copy of a remote file."""
    try:
        files, path = fsspec.url_to_fs(url)
        info = files.info(path)
        version = [str(info[name]) for name in _VERSION_FIELDS if name in info]
        # What looks like a key may choose the file, so only a hash of the content can stand in for it.
        named = without_secrets(url) if info.keys() & _CONTENT_FIELDS else url, info.get("size"), version
        copy = cache_dir / "downloads" / hashlib.sha256(repr(named).encode()).hexdigest()[:32]
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{copy}.lock"):
            if not (version and checksums.hold(copy.with_suffix(".json"), cache_dir)):
                files.get_file(path, f"{copy}.partial")
                os.replace(f"{copy}.partial", copy)
                checksums.record([copy], copy.with_suffix(".json"))
    except Exception as error:
        raise _failure(url, error) from None
    return copy
