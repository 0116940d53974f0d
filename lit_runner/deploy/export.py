"""A model folder that stands alone, or SageMaker's archive of one."""

import gzip
import tarfile
import tempfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from callbacks import atomic
from lit_models import TextModule
from lit_models.handlers.settings import SETTINGS_FILE
from lit_models.loading import model_folder
from lit_models.loading.file_list import LIST_NAME, file_hash, files_in
from lit_runner.deploy.code import write_code
from lit_runner.errors import UsageError

CARD = "README.md"
# torch is left to the container, whose build suits its hardware. It is often too old for transformers 5.
_TRANSFORMERS = "transformers>=4.57,<5"


def is_archive(target: Path) -> bool:
    """Return whether the target's name asks for an archive."""
    return target.name.endswith((".tar.gz", ".tgz"))


def is_whole(folder: Path) -> bool:
    """Return whether a folder has a model's main files. A copy from a store may lack the large one."""
    return all(any(folder.glob(name)) for name in (SETTINGS_FILE, "config.json", "*.safetensors", "code/*.py"))


def _lost_members(archive_path: Path) -> list[str] | None:
    """Name the files in an exported archive that the user has added or edited. None means that it is no export."""
    with tempfile.TemporaryDirectory(dir=archive_path.parent, prefix=".export") as scratch:
        try:
            with tarfile.open(archive_path) as archive:
                if not any(member.name.removeprefix("./") == SETTINGS_FILE for member in archive):
                    return None
                archive.extractall(scratch, filter="data")
        except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error):
            return None
        written = model_folder.file_list(Path(scratch))
        return [name for name in files_in(Path(scratch)) if name != LIST_NAME and not written.is_unchanged(name)]


def require_replaceable(target: Path) -> None:
    """Refuse a target that is neither new, nor an empty folder, nor an earlier export."""
    if not target.exists():
        return
    if target.is_dir() == is_archive(target):
        kind = "folder" if target.is_dir() else "file"
        raise UsageError(f"{target} is a {kind}. Export to another name.")
    if target.is_mount() or Path.cwd().is_relative_to(target):
        raise UsageError(f"{target} is in use as a mount or as the working directory. Export to a folder inside it.")
    no_export = UsageError(f"{target} would be lost: no export wrote it. Move it, or export elsewhere.")
    if target.is_dir():
        if any(target.iterdir()) and not (target / SETTINGS_FILE).exists():
            raise no_export
    elif target.is_file():
        lost = _lost_members(target)
        if lost is None:
            raise no_export
        if lost:
            raise UsageError(f"Your {lost[0]} in {target} would be lost. Move the archive, or export elsewhere.")


def fill_plain(module: TextModule, card: str, folder: Path) -> None:
    """Fill an empty folder with a model for `transformers`, its card and its code."""
    module.save_pretrained(folder)
    (folder / CARD).write_text(card, encoding="utf-8")
    requirements = [_TRANSFORMERS]
    has_sentencepiece_model = any(folder.glob("*.model")) or any(folder.glob("*.spm"))
    if has_sentencepiece_model and not (folder / "tokenizer.json").exists():
        requirements.append("sentencepiece")
    write_code(folder, module.spec.handler, requirements)


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Keep the user's name out of an archive, which is made to be shared."""
    member.uid = 0
    member.gid = 0
    member.uname = ""
    member.gname = ""
    return member


def export(fill: Callable[[Path], None], target: Path) -> None:
    """Replace `target` at once by what `fill` writes, so that a reader finds the old model or the new one."""
    if not is_archive(target):
        with atomic.replacing_folder(target, partial(model_folder.stored_files, target)) as folder:
            fill(folder)
        return
    with (
        atomic.replacing(target) as file,
        tempfile.TemporaryDirectory(dir=target.resolve().parent, prefix=".export") as scratch,
    ):
        folder = Path(scratch, "model")
        with atomic.replacing_folder(folder) as unfinished:
            fill(unfinished)
        # Weights hardly compress, so the quickest level does.
        with tarfile.open(target.name, "w:gz", file, compresslevel=1) as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=_without_owner)


def replace_card(folder: Path, card: str) -> None:
    """Write another card into an exported folder."""
    files = model_folder.file_list(folder)
    with atomic.listing(files, is_covered=lambda name: name == CARD):
        atomic.write_text(folder / CARD, card)
    atomic.write_text(files.path, files.latest_lines())


def weight_hashes(folder: Path) -> dict[str, str]:
    """Hash the files of weights that lit-text has written into a model folder, as they are now."""
    names = sorted(name for name in model_folder.file_list(folder).names() if name.endswith(".safetensors"))
    return {name: file_hash(folder / name) for name in names if (folder / name).is_file()}
