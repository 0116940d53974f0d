"""A model folder that stands alone, or SageMaker's archive of one."""

import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from callbacks import atomic
from lit_models import TextModule
from lit_runner.deploy import inference
from lit_runner.errors import UsageError

CARD = "README.md"
# torch is left to the container, whose build suits its hardware.
_REQUIREMENTS = "transformers>=4.57,<6\nsentencepiece\nprotobuf\n"
_EXPORTED = re.compile(
    r"README\.md|lit_text\.json|(generation_)?config\.json|model[-.\w]*\.safetensors(\.index\.json)?"
    r"|(tokenizer(_config)?|special_tokens_map|added_tokens|(target_)?vocab)\.json|(vocab|merges)\.txt"
    r"|[.\w]+\.(model|spm)|code/(inference\.py|requirements\.txt|__pycache__/.*)"
)


def is_archive(target: Path) -> bool:
    """Whether the target's name asks for an archive."""
    return target.name.endswith((".tar.gz", ".tgz"))


def require_replaceable(target: Path) -> None:
    """An export takes the place of an earlier one, and of nothing else."""
    if target.exists() and target.is_dir() == is_archive(target):
        raise UsageError(f"{target} is a {'folder' if target.is_dir() else 'file'}. Export to another name.")
    if not target.is_dir():
        return
    if target.is_mount() or Path.cwd().is_relative_to(target):
        raise UsageError(f"{target} is in use as a mount or as the working directory. Export to a folder inside it.")
    files = sorted(path.relative_to(target).as_posix() for path in target.rglob("*") if not path.is_dir())
    foreign = [name for name in files if not _EXPORTED.fullmatch(name) or inference.SETTINGS_FILE not in files]
    if foreign:
        raise UsageError(f"{target / foreign[0]} would be lost: no export wrote it. Move it, or export elsewhere.")


def _fill(folder: Path, module: TextModule, card: str) -> None:
    module.save_pretrained(folder)
    (folder / CARD).write_text(card, encoding="utf-8")
    (folder / "code").mkdir()
    shutil.copyfile(inference.__file__, folder / "code" / "inference.py")
    (folder / "code" / "requirements.txt").write_text(_REQUIREMENTS)


def export(module: TextModule, card: str, target: Path) -> None:
    """Replace `target` at once, so that a reader finds the old model or the new one."""
    if not is_archive(target):
        with atomic.replacing_folder(target) as partial:
            _fill(partial, module, card)
        return
    with atomic.replacing(target) as file, tempfile.TemporaryDirectory(dir=target.parent, prefix=".export") as scratch:
        _fill(Path(scratch), module, card)
        # Weights hardly compress, so the quickest level does.
        with tarfile.open(target.name, "w:gz", file, compresslevel=1) as archive:
            for path in sorted(Path(scratch).iterdir()):
                archive.add(path, path.name)
