"""A model folder that stands alone, or SageMaker's archive of one."""

import logging
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from callbacks import atomic
from lit_models import TextModule
from lit_models.loading.engine_files import engine_files
from lit_runner.deploy import inference
from lit_runner.deploy.standalone import standalone_source
from lit_runner.errors import UsageError

log = logging.getLogger(__name__)

CARD = "README.md"
# torch is left to the container, whose build suits its hardware. It is often too old for transformers 5.
_REQUIREMENTS = "transformers>=4.57,<5\n"
_EXPORTED = re.compile(
    r"README\.md|lit_text\.json|(generation_)?config\.json|model[-.\w]*\.safetensors(\.index\.json)?"
    r"|(tokenizer(_config)?|special_tokens_map|added_tokens|(target_)?vocab)\.json|(vocab|merges)\.txt"
    r"|[.\w]+\.(model|spm)|code/(inference\.py|requirements\.txt|__pycache__/.*)"
)


def is_archive(target: Path) -> bool:
    """Whether the target's name asks for an archive."""
    return target.name.endswith((".tar.gz", ".tgz"))


def is_whole(folder: Path) -> bool:
    """Whether a folder has a model's main files. A copy from a store may lack the large one."""
    return all(
        any(folder.glob(name)) for name in (inference.SETTINGS_FILE, "config.json", "*.safetensors", "code/*.py")
    )


def _foreign_files(folder: Path) -> list[str]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
    others = (name for name in names if not _EXPORTED.fullmatch(name) and ".sagemaker-upload" not in name)
    return sorted(set(others) - set(engine_files(folder)))


def _is_export(target: Path) -> bool:
    if target.is_dir():
        return (target / inference.SETTINGS_FILE).exists() or not any(target.iterdir())
    try:
        with tarfile.open(target) as archive:
            return any(member.name.removeprefix("./") == inference.SETTINGS_FILE for member in archive)
    except (tarfile.TarError, EOFError, OSError):
        return False


def require_replaceable(target: Path) -> None:
    """An export takes the place of an earlier one, and of nothing else."""
    if not target.exists():
        return
    if target.is_dir() == is_archive(target):
        raise UsageError(f"{target} is a {'folder' if target.is_dir() else 'file'}. Export to another name.")
    if target.is_mount() or Path.cwd().is_relative_to(target):
        raise UsageError(f"{target} is in use as a mount or as the working directory. Export to a folder inside it.")
    lost = [target / name for name in _foreign_files(target)] if _is_export(target) else [target]
    if lost:
        raise UsageError(f"{lost[0]} would be lost: no export wrote it. Move it, or export elsewhere.")


def write_code(folder: Path, module: TextModule, requirements: str) -> None:
    """SageMaker's handlers, and what they need."""
    (folder / "code").mkdir()
    (folder / "code" / "inference.py").write_text(standalone_source(module.spec.handler), encoding="utf-8")
    (folder / "code" / "requirements.txt").write_text(requirements)


def fill_plain(module: TextModule, card: str, folder: Path) -> None:
    """Write an empty folder for `transformers`."""
    module.save_pretrained(folder)
    (folder / CARD).write_text(card, encoding="utf-8")
    needs_pieces = not (folder / "tokenizer.json").exists() and any([*folder.glob("*.model"), *folder.glob("*.spm")])
    write_code(folder, module, _REQUIREMENTS + "sentencepiece\n" * needs_pieces)


def export(fill: Callable[[Path], None], target: Path) -> None:
    """Replace `target` at once by what `fill` writes, so that a reader finds the old model or the new one."""
    if not is_archive(target):
        with atomic.replacing_folder(target) as partial:
            fill(partial)
            if kept := [name for name in _foreign_files(target) if not (partial / name).exists()]:
                yours = f"{len(kept)} file(s) of yours, such as {kept[0]}"
                log.warning("%s holds %s. They stay beside the new weights.", target, yours)
            for name in kept:
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(target / name, partial / name, follow_symlinks=False)
        return
    with atomic.replacing(target) as file, tempfile.TemporaryDirectory(dir=target.parent, prefix=".export") as scratch:
        fill(Path(scratch))
        # Weights hardly compress, so the quickest level does.
        with tarfile.open(target.name, "w:gz", file, compresslevel=1) as archive:
            for path in sorted(Path(scratch).iterdir()):
                archive.add(path, path.name)
