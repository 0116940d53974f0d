"""People correct a workbook where it lies, so one that has been edited is never written over."""

import logging
import zipfile
from pathlib import Path

from lit_models.loading.file_list import kept_name

log = logging.getLogger(__name__)

AUTHOR = "lit-text"
_SIGNS_OF_OURS = {
    "docProps/core.xml": f"<cp:lastModifiedBy>{AUTHOR}<",
    "docProps/app.xml": "<AppVersion>12.0000<",  # XlsxWriter's. A program that saves the workbook puts in its own.
}


def _is_as_written(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return all(sign.encode() in archive.read(name) for name, sign in _SIGNS_OF_OURS.items())
    except (zipfile.BadZipFile, KeyError):
        return False


def keep_if_edited(path: Path) -> None:
    """Rename the workbook at this path, unless it is as lit-text has written it."""
    target = path.resolve()
    if not target.is_file() or target.stat().st_size == 0 or _is_as_written(target):
        return
    kept = target.with_name(kept_name(target.parent, target.name))
    target.rename(kept)
    log.info("%s has been saved by another program, so it is kept as %s.", path, kept.name)
