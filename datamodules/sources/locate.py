"""Finds the shards of a source: a file, folder, glob, URL, bundled sample or hub data set."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.utils import glob_translate

from datamodules.errors import DataError
from datamodules.sources.hub_datasets import SAVED_DATASET_FILES, dataset_groups, load_from_hub, load_saved
from datamodules.sources.memory import is_dataset, plain_rows
from datamodules.sources.remote import WILDCARD, fetch, is_url, list_remote, without_secrets
from datamodules.sources.run_files import without_results
from datamodules.sources.split_names import NO_SPLIT, group_by_split, may_be_data
from datamodules.sources.table import Shard

Groups = dict[str, list[Any]]
"""The members of each split. A member is a path, a URL, or a `Shard` that needs no fetching."""


def bundled_configs() -> Path:
    """Return the `configs` folder, which is inside `lit_runner` in a wheel and beside it in a checkout."""
    root = Path(__file__).resolve().parents[2]
    installed = root / "lit_runner" / "configs"
    return installed if installed.is_dir() else root / "configs"


def is_local(source: str) -> bool:
    """Return whether a source is a path on this machine."""
    return not is_url(source) and not source.startswith(("sample:", "hf:"))


@dataclass
class Located:
    """Holds the files or data sets of one source, grouped by the split that their names give."""

    source: str
    cache_dir: Path
    groups: Groups
    _shards: dict[str, list[Shard]] = field(default_factory=dict)

    def group_for(self, split: str) -> str:
        """Return the group to read when the source is given for `split`."""
        if len(self.groups) == 1:
            return next(iter(self.groups))
        named_group = "test" if split == "predict" else split
        if named_group in self.groups:
            return named_group
        if NO_SPLIT in self.groups:
            return NO_SPLIT
        raise DataError(
            f"{without_secrets(self.source)} holds the splits {' and '.join(self.groups)}, but no {split} split. "
            f"Give --data.{split} the files themselves."
        )

    def files(self, group: str) -> list[str]:
        """Return the paths and URLs in a group."""
        return [member for member in self.groups.get(group, []) if isinstance(member, str)]

    def shards(self, group: str) -> list[Shard]:
        """Return a group's shards, and fetch those that are remote."""
        if group not in self._shards:  # A link that is fetched anew each time must not change within a run.
            self._shards[group] = [self._as_shard(member) for member in self.groups.get(group, [])]
        return self._shards[group]

    def left_out(self, split: str) -> list[str]:
        """Return the files that are not read because they belong to no split, while others are named for this one."""
        if self.group_for(split) == NO_SPLIT:
            return []
        return [without_secrets(file) for file in self.files(NO_SPLIT)]

    def take_aside(self, names: Sequence[str]) -> Shard | None:
        """Return a file of one of these names that lies beside the splits. It then does not count as left out."""
        if "train" not in self.groups:
            return None
        for file in self.files(NO_SPLIT):
            if PurePosixPath(file).name in names:
                self.groups[NO_SPLIT].remove(file)
                return self._as_shard(file)
        return None

    def _as_shard(self, member: str | Shard) -> Shard:
        if isinstance(member, Shard):
            return member
        if is_url(member):
            return Shard(without_secrets(member), fetch(member, self.cache_dir))
        if not os.access(member, os.R_OK):
            raise DataError(f"{member} cannot be read: permission denied.")
        return Shard(member, Path(member))


def _sample_shard(source: str) -> Shard:
    paths = sorted((bundled_configs() / "samples").iterdir())
    samples = {path.name.split(".")[0]: path for path in paths if may_be_data(path.name)}
    name = source.removeprefix("sample:")
    if name not in samples:
        raise DataError(f"There is no {source}. The bundled samples are: {', '.join(samples)}.")
    path = samples[name]
    return Shard(source + "".join(path.suffixes), path)


def _as_path(source: str) -> str:
    return os.path.expanduser(source.removeprefix("file://"))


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
    paths = glob.glob(os.path.join(glob.escape(root), pattern), recursive=True)
    return [path for path in paths if os.path.isfile(path)]


def _group_matches(files: list[str], root: str, pattern: str) -> Groups:
    """Group files by split. Those of runs are left out unless the pattern names them: `runs/*/predictions.jsonl`."""
    if WILDCARD.search(os.path.basename(pattern)):
        files = without_results(files, root)
    return group_by_split(files, root)


def _folder_groups(path: str, cache_dir: Path) -> Groups:
    """Return the files of a local folder or glob. A cache that lies below it is left out."""
    if os.path.exists(path) and not os.path.isdir(path):
        raise DataError(f"{path} is not a regular file. Save the data to a file first.")
    root, pattern = _root_and_pattern(path)
    files = _matching_files(root, pattern)
    cache_prefix = os.path.join(os.path.abspath(cache_dir), "")
    root_prefix = os.path.join(os.path.abspath(root), "")
    if not root_prefix.startswith(cache_prefix):
        files = [file for file in files if not os.path.abspath(file).startswith(cache_prefix)]
    return _group_matches(files, root, pattern)


def _remote_groups(url: str) -> Groups:
    files, root = list_remote(url)
    files = [file for file in files if file.rpartition("/")[2] not in SAVED_DATASET_FILES]
    if files == [url]:
        return {NO_SPLIT: files}
    return group_by_split(files, root)


def _find_groups(source: str, cache_dir: Path) -> Groups:
    if source.startswith("sample:"):
        return {NO_SPLIT: [_sample_shard(source)]}
    if source.startswith("hf:") and not is_url(source):
        return dataset_groups(load_from_hub(source), source)
    path = _as_path(source)
    if is_url(path):
        return _remote_groups(source)
    if os.path.isfile(path):
        return {NO_SPLIT: [path]}
    if any(os.path.isfile(os.path.join(path, name)) for name in SAVED_DATASET_FILES):
        return dataset_groups(load_saved(path), path)
    return _folder_groups(path, cache_dir)


def _nothing_found_error(source: str) -> DataError:
    path = _as_path(source)
    pattern = path if is_url(path) else _root_and_pattern(path)[1]
    if WILDCARD.search(pattern):
        return DataError(f"{without_secrets(source)} holds no data files.")
    message = f"{without_secrets(source)}: no such file or folder."
    if re.fullmatch(r"[\w-]+(/[\w-]+)?", source):
        message += f" For a hub data set, write hf:{source}."
    return DataError(message)


def locate(source: str, cache_dir: Path) -> Located:
    """List what a source holds. Nothing is fetched until its shards are asked for."""
    groups = _find_groups(source, cache_dir)
    if not groups:
        raise _nothing_found_error(source)
    return Located(source, cache_dir, groups)


def locate_in_memory(data: Any, name: str, cache_dir: Path) -> Located:
    """Make a source of rows that a program holds. A `DatasetDict` has its splits, as a folder does."""
    parts = data.values() if isinstance(data, dict) and data else [data]
    if all(is_dataset(part) for part in parts):
        return Located(name, cache_dir, dataset_groups(data, name, is_stored=False))
    shard = Shard(name, rows=plain_rows(data, name))
    return Located(name, cache_dir, {NO_SPLIT: [shard]})


def files_of(source: str) -> list[str]:
    """Return the files that a local source stands for now, whichever split they are in."""
    path = _as_path(source)
    if os.path.isfile(path):
        return [path]
    root, pattern = _root_and_pattern(path)
    groups = _group_matches(_matching_files(root, pattern), root, pattern)
    return [member for group in groups.values() for member in group]


def would_read(source: str, file: Path, split: str | None = None) -> bool:
    """Return whether a local source reads a file, or would read it once it is written.

    `split` is the one that the source is given for. Without it, the files that are named for no split always count.
    """
    path = _as_path(source)
    if os.path.isfile(path):
        return file.exists() and file.samefile(path)

    root, pattern = _root_and_pattern(path)
    files = _matching_files(root, pattern)
    # If the file is a link, the source may match the link or what it points to.
    for candidate in (file.parent.resolve() / file.name, file.resolve()):
        relative_path = os.path.relpath(candidate, Path(root).resolve())
        if not relative_path.startswith("../") and re.match(glob_translate(pattern), relative_path):
            files.append(os.path.join(root, relative_path))

    groups = _group_matches(files, root, pattern)
    wanted_group = "test" if split == "predict" else split
    if wanted_group in groups:  # Files of no split are then left out.
        groups.pop(NO_SPLIT, None)
    members = [member for group in groups.values() for member in group]
    return any(Path(member).resolve() == file.resolve() for member in members)
