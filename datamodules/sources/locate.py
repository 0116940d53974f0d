"""From a source to its shards: a file, folder, glob, URL, bundled sample or hub data set."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.utils import glob_translate

from datamodules.errors import DataError
from datamodules.sources.memory import is_dataset, plain_rows
from datamodules.sources.remote import fetch, is_url, list_remote, without_secrets
from datamodules.sources.run_files import without_results
from datamodules.sources.table import Shard

_SPLIT_WORDS = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val", "eval": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_SPLIT_WORD = re.compile(rf"(?:news)?({'|'.join(_SPLIT_WORDS)})(?:set|data)?")
_NOT_DATA = re.compile(
    r"[._].*|~\$.*|(?i:readme|licen[cs]e)(\.(md|txt|rst))?|(COPYING|NOTICE|CITATION|SOURCE|SHA\d*SUMS|MD5SUMS)(\.\w+)?"
    r"|CC-BY[\w.-]*\.(md|txt)|dataset_infos?\.json|Thumbs\.db|desktop\.ini"
)
_GLUE_EXTRAS = re.compile(r"dev_ids\.tsv|msr_paraphrase_\w+\.txt|original/.*|diagnostic(-full)?\.tsv")
_UNNAMED = ""
_WILDCARD = re.compile(r"[*?\[]")


def bundled_configs() -> Path:
    """The `configs` folder: inside `lit_runner` in a wheel, beside it in a checkout."""
    root = Path(__file__).resolve().parents[2]
    installed = root / "lit_runner" / "configs"
    return installed if installed.is_dir() else root / "configs"


def is_local(source: str) -> bool:
    """Whether a source is a path on this machine."""
    return not is_url(source) and not source.startswith(("sample:", "hf:"))


def split_of(relative: str) -> str:
    """The split that a file's name, or else one of its folders, puts it in."""
    for part in reversed(PurePosixPath(relative).parts):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)
        splits = {_SPLIT_WORDS[found[1]] for word in words if (found := _SPLIT_WORD.fullmatch(word.lower()))}
        if len(splits) == 1:
            return splits.pop()
    return _UNNAMED


def _natural(name: str) -> list[Any]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]


@dataclass
class Located:
    """A source's files or data sets, by the split that their names give."""

    source: str
    cache_dir: Path
    groups: dict[str, list[Any]] = field(default_factory=dict)
    _opened: dict[str, list[Shard]] = field(default_factory=dict)

    def group_for(self, split: str) -> str:
        """The group to read when the source is given for `split`."""
        if len(self.groups) == 1:
            return next(iter(self.groups))
        for group in ("test" if split == "predict" else split, _UNNAMED):
            if group in self.groups:
                return group
        raise DataError(
            f"{without_secrets(self.source)} holds the splits {' and '.join(self.groups)}, but no {split} split. "
            f"Give --data.{split} the files themselves."
        )

    def shards(self, group: str) -> list[Shard]:
        """A group's shards, fetched if they are remote."""
        if group not in self._opened:  # A link that is fetched anew each time must not change within a run.
            self._opened[group] = [self._shard(member) for member in self.groups.get(group, [])]
        return self._opened[group]

    def left_out(self, split: str) -> list[str]:
        """The files that belong to no split, where others are named for this one."""
        unnamed = self.groups.get(_UNNAMED, []) if self.group_for(split) != _UNNAMED else []
        return [without_secrets(member) for member in unnamed]

    def take_aside(self, names: Sequence[str]) -> Shard | None:
        """A file of one of these names that lies beside the splits. It then does not count as left out."""
        files = self.groups.get(_UNNAMED, []) if "train" in self.groups else []
        file = next((each for each in files if isinstance(each, str) and PurePosixPath(each).name in names), None)
        if file is None:
            return None
        files.remove(file)
        return self._shard(file)

    def _shard(self, member: str | Shard) -> Shard:
        if isinstance(member, Shard):
            return member
        if is_url(member):
            return Shard(without_secrets(member), fetch(member, self.cache_dir))
        if not os.access(member, os.R_OK):
            raise DataError(f"{member} cannot be read: permission denied.")
        return Shard(member, Path(member))


def _grouped(files: Sequence[str], root: str) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    paths = {file: file.removeprefix(root).lstrip("/") for file in sorted(files, key=_natural)}
    is_like_glue = "train.tsv" in paths.values()
    for file, relative in paths.items():
        if not any(_NOT_DATA.fullmatch(part) for part in PurePosixPath(relative).parts):
            split = _UNNAMED if is_like_glue and _GLUE_EXTRAS.fullmatch(relative) else split_of(relative)
            groups.setdefault(split, []).append(file)
    return groups


def _dataset_groups(loaded: Any, name: str, is_stored: bool = True) -> dict[str, list[Any]]:
    if not isinstance(loaded, dict):
        return {_UNNAMED: [Shard(name, dataset=loaded, is_stored=is_stored)]}
    groups: dict[str, list[Any]] = {}
    for split, dataset in loaded.items():
        group = _SPLIT_WORDS.get(str(split), str(split))
        classes = [column for column, feature in dataset.features.items() if hasattr(feature, "names")]
        # Benchmarks such as GLUE publish their test rows with the label -1.
        if group == "test" and len(loaded) > 1 and len(dataset) and any(dataset[0][column] == -1 for column in classes):
            group = "unlabelled test"
        groups.setdefault(group, []).append(Shard(f"{name}, split {split}", dataset=dataset, is_stored=is_stored))
    return groups


def _load_dataset(source: str) -> Any:
    import datasets

    name, *settings = source.removeprefix("hf:").split(",")
    chosen = dict(setting.partition("=")[::2] for setting in settings)
    if set(chosen) - {"config", "split", "revision"}:
        raise DataError(f"{source}: write a data set as hf:NAME[,config=C][,split=S][,revision=R].")
    try:
        return datasets.load_dataset(name, chosen.pop("config", None), **chosen)
    except Exception as error:  # The hub, the file system and each builder raise their own.
        raise DataError(f"{source} cannot be loaded: {str(error).strip().partition(chr(10))[0]}") from None


def _load_saved(folder: str) -> Any:
    import datasets

    try:
        return datasets.load_from_disk(folder)
    except Exception as error:
        raise DataError(f"{folder} is not a whole save_to_disk folder: {error}") from None


def _sample(source: str) -> Shard:
    paths = sorted((bundled_configs() / "samples").iterdir())
    samples = {path.name.split(".")[0]: path for path in paths if not _NOT_DATA.fullmatch(path.name)}
    if (path := samples.get(source.removeprefix("sample:"))) is None:
        raise DataError(f"There is no {source}. The bundled samples are: {', '.join(samples)}.")
    return Shard(source + "".join(path.suffixes), path)


def _root_and_pattern(path: str) -> tuple[str, str]:
    """Split a folder or a glob into a folder and a pattern below it.

    A folder that exists is taken literally, even if it has a name such as `exp[2]`.
    """
    if os.path.isdir(path):
        return path, "**"
    root = os.path.dirname(path)
    while root and not os.path.isdir(root):
        root = os.path.dirname(root)
    return root, path.removeprefix(root).lstrip("/")


def _matching_files(root: str, pattern: str) -> list[str]:
    found = glob.glob(os.path.join(glob.escape(root), pattern), recursive=True)
    return [file for file in found if os.path.isfile(file)]


def _data_files(files: list[str], root: str, pattern: str) -> list[str]:
    """Leave out the files of runs, unless the pattern names them, as `runs/*/predictions.jsonl` does."""
    return without_results(files, root) if _WILDCARD.search(os.path.basename(pattern)) else files


def _local_files(path: str, cache_dir: Path) -> tuple[list[str], str]:
    if os.path.exists(path) and not os.path.isdir(path):
        raise DataError(f"{path} is not a regular file. Save the data to a file first.")
    root, pattern = _root_and_pattern(path)
    files = _matching_files(root, pattern)
    cache_prefix = os.path.join(os.path.abspath(cache_dir), "")
    if not os.path.join(os.path.abspath(root), "").startswith(cache_prefix):
        files = [file for file in files if not os.path.abspath(file).startswith(cache_prefix)]
    return _data_files(files, root, pattern), root


def would_read(source: str, file: Path) -> bool:
    """Return whether a local source reads a file, or would read it once it is written."""
    path = os.path.expanduser(source.removeprefix("file://"))
    if os.path.isfile(path):
        return file.exists() and file.samefile(path)
    root, pattern = _root_and_pattern(path)
    files = _matching_files(root, pattern)
    as_named = file.parent.resolve() / file.name
    for place in (as_named, file.resolve()):
        relative = os.path.relpath(place, Path(root).resolve())
        if not relative.startswith("../") and re.match(glob_translate(pattern), relative):
            files.append(os.path.join(root, relative))
    groups = _grouped(_data_files(files, root, pattern), root)
    if "train" in groups and not file.exists():  # Files of no split are then left out.
        groups.pop(_UNNAMED, None)
    return any(Path(member).resolve() == file.resolve() for group in groups.values() for member in group)


def in_memory(data: Any, name: str, cache_dir: Path) -> Located:
    """Rows that a program holds. A `DatasetDict` has its splits, as a folder does."""
    parts = data.values() if isinstance(data, dict) and data else [data]
    if all(map(is_dataset, parts)):
        return Located(name, cache_dir, _dataset_groups(data, name, is_stored=False))
    return Located(name, cache_dir, {_UNNAMED: [Shard(name, rows=plain_rows(data, name))]})


def locate(source: str, cache_dir: Path) -> Located:
    """List what a source holds. Nothing is fetched until its shards are asked for."""
    located = Located(source, cache_dir)
    path = os.path.expanduser(source.removeprefix("file://"))
    if source.startswith("sample:"):
        located.groups = {_UNNAMED: [_sample(source)]}
    elif source.startswith("hf:") and not is_url(source):
        located.groups = _dataset_groups(_load_dataset(source), source)
    elif is_url(path):
        files, root = list_remote(source)
        files = [file for file in files if not file.endswith(("/state.json", "/dataset_dict.json"))]
        located.groups = {_UNNAMED: files} if files == [source] else _grouped(files, root)
    elif os.path.isfile(path):
        located.groups = {_UNNAMED: [path]}
    elif any(os.path.isfile(os.path.join(path, marker)) for marker in ("dataset_dict.json", "state.json")):
        located.groups = _dataset_groups(_load_saved(path), path)
    else:
        located.groups = _grouped(*_local_files(path, cache_dir))
    if not located.groups:
        if _WILDCARD.search(path if is_url(path) else _root_and_pattern(path)[1]):
            raise DataError(f"{without_secrets(source)} holds no data files.")
        hub = f" For a hub data set, write hf:{source}." if re.fullmatch(r"[\w-]+(/[\w-]+)?", source) else ""
        raise DataError(f"{without_secrets(source)}: no such file or folder.{hub}")
    return located
