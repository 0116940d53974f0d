"""Lists and fetches files behind an fsspec URL. A copy is used again only if the store shows the file unchanged."""

import hashlib
import os
import re
from pathlib import Path

import fsspec
from filelock import FileLock

from datamodules.errors import DataError
from datamodules.sources import checksums

WILDCARD = re.compile(r"[*?\[]")
"""Matches the characters that make a path a glob."""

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
# A user and a password, which may hold an @ or a /. Digits alone after the colon are a port.
_USER_AND_PASSWORD = re.compile(r"://[^/@:]*:(?!\d*(?:/|$))[^@]*(?:@[^/@]*)*@")
# Over HTTP, a name without a password is a token. Elsewhere it is a user or a container, and stays.
_HTTP_TOKEN = re.compile(r"(https?://)[^/]*@")


def is_url(source: str) -> bool:
    """Return whether a source names a protocol."""
    return bool(re.match(r"[\w+:]+://", source))


def _is_public(parameter: str) -> bool:
    """Return whether a parameter of a query may be shown."""
    name, equals_sign, _ = parameter.partition("=")
    if _SECRET_PARAMETER.fullmatch(name):
        return False
    if equals_sign:
        return True
    # A parameter without a value is a token, unless it is a short word such as `raw`.
    return bool(re.fullmatch("[a-z]{1,8}", name))


def without_secrets(url: str) -> str:
    """Return a URL without its password, and without the keys and signatures in its query."""
    if not is_url(url):
        return url
    url = _USER_AND_PASSWORD.sub("://", url)
    url = _HTTP_TOKEN.sub(r"\1", url)
    # Outside HTTP, a question mark that no parameter follows belongs to a glob.
    if not url.startswith("http") and not re.search(r"\?[\w.-]+=", url):
        return url
    address, _, query = url.partition("?")
    parameters = [parameter for parameter in query.split("&") if _is_public(parameter)]
    if not parameters:
        return address
    return f"{address}?{'&'.join(parameters)}"


def _describe_failure(error: BaseException) -> str:
    status = getattr(error, "status", None)
    if status and status != 404:
        description = f"the server answers {status} {getattr(error, 'message', '')}".strip()
        if status in (401, 403):
            description += ". Check the link's key, which may have expired"
        return description
    if status == 404 or isinstance(error, FileNotFoundError):
        return "no such file or folder"
    description = re.sub(r"\w+://\S+", lambda match: without_secrets(match.group()), str(error))
    return description or type(error).__name__


def _read_error(url: str, error: BaseException) -> DataError:
    # fsspec turns every failure over HTTP into a missing file, and keeps the real one as its cause.
    if url.startswith("http") and error.__cause__ is not None:
        error = error.__cause__
    return DataError(f"{without_secrets(url)} cannot be read: {_describe_failure(error)}.")


def list_remote(url: str) -> tuple[list[str], str]:
    """Return the URLs of the files that `url` stands for, and the URL of the folder that they are in."""
    if url.startswith(("http://", "https://")):
        return [url], ""
    try:
        file_system, path = fsspec.url_to_fs(url)
        file_system.invalidate_cache()
        if wildcard := WILDCARD.search(path):
            matches = file_system.glob(path, detail=True)
            files = [name for name, info in matches.items() if info["type"] == "file"]
            root = os.path.dirname(path[: wildcard.start()])
        elif not url.endswith("/") and file_system.isfile(path):
            return [url], ""
        else:
            files = file_system.find(path)
            root = path
    except Exception as error:  # Each file system raises its own client's errors.
        raise _read_error(url, error) from None

    # S3's console marks a folder with an empty object of its name.
    files = [file for file in files if not file.endswith("/") and file != root.rstrip("/")]
    # The paths that fsspec returns have lost the URL's host and user, where it had them.
    prefix = url[: url.rindex(path.strip("/"))]
    urls = [prefix + file.lstrip("/") for file in files]
    return urls, prefix + root.lstrip("/")


def fetch(url: str, cache_dir: Path) -> Path:
    """Return a local copy of a remote file."""
    try:
        file_system, path = fsspec.url_to_fs(url)
        info = file_system.info(path)
        version = [str(info[name]) for name in _VERSION_FIELDS if name in info]
        # What looks like a secret may choose the file. It can be left out only if the store has a hash of the content.
        has_content_hash = any(name in info for name in _CONTENT_FIELDS)
        address = without_secrets(url) if has_content_hash else url
        identity = repr((address, info.get("size"), version))

        copy = cache_dir / "downloads" / hashlib.sha256(identity.encode()).hexdigest()[:32]
        listing = copy.with_suffix(".json")
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{copy}.lock"):
            if not version or not checksums.are_intact(listing, cache_dir):
                file_system.get_file(path, f"{copy}.partial")
                os.replace(f"{copy}.partial", copy)
                checksums.record([copy], listing)
    except Exception as error:
        raise _read_error(url, error) from None
    return copy
