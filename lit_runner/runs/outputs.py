"""The one rule for what a command may write over: nothing that a run reads, and nothing that a run consists of."""

import os
import re
import stat
import sys
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from callbacks import atomic
from datamodules.sources.locate import files_of, is_local, would_read
from datamodules.sources.remote import is_url
from datamodules.sources.run_files import is_of_a_run
from lit_models.loading import model_folder
from lit_models.loading.file_list import LIST_NAME
from lit_runner.errors import UsageError
from lit_runner.runs.class_options import option_classes
from lit_runner.runs.folder import (
    LOCK,
    MODEL,
    SUBFOLDERS,
    WANDB,
    RunFolder,
    belongs_to_run,
    is_listed_name,
    is_run_folder,
)
from lit_runner.runs.parts import PARTS, options_of_parts
from lit_runner.runs.settings import BASE_MODEL_SETTINGS, is_source

# The files in a pretrained folder that transformers may read. It looks into no subfolder.
_MODEL_FILE = re.compile(
    r".+\.(safetensors|bin|index\.json|model|spm|tiktoken|jinja)"
    r"|((adapter|generation|tokenizer)_)?config\.json"
    r"|(tokenizer|vocab|target_vocab|added_tokens|special_tokens_map|lit_text)\.json"
    r"|(vocab|merges|dict)\.txt|bpe\.codes"
)


def _is_model_file(model: Path, path: Path) -> bool:
    """Return whether loading a pretrained folder, or a single file that stands for one, reads a file."""
    if not path.exists() or not model.exists():
        return False
    if not model.is_dir():
        return path.samefile(model)
    model_files = [file for file in model.iterdir() if _MODEL_FILE.fullmatch(file.name) and file.exists()]
    return any(path.samefile(file) for file in model_files)


def _label_file_names() -> set[str]:
    """Return the names of the files that list a task's labels, such as `labels.txt`."""
    return {name for _, cls in option_classes() for name in getattr(cls, "label_files", ())}


@dataclass(frozen=True)
class Input:
    """A file, a folder or a glob that an option names."""

    option: str
    source: str

    @property
    def is_model(self) -> bool:
        """Whether this is a pretrained model or a tokenizer, and not data."""
        return self.option.removeprefix("--") in BASE_MODEL_SETTINGS

    @property
    def split(self) -> str:
        """The split that a source is read for. The commands that take plain text read the training split."""
        if not self.option.startswith("--data."):
            return "train"
        return self.option.removeprefix("--data.").removesuffix("_target")

    def includes(self, path: Path) -> bool:
        """Return whether a file is part of this input, or would be once it is written."""
        if self.is_model:
            return _is_model_file(Path(self.source), path)
        if path.name in _label_file_names():  # These are read from beside the splits.
            return would_read(self.source, path)
        return would_read(self.source, path, self.split)


def inputs_of(settings: Mapping[str, Any]) -> list[Input]:
    """Return the data and the models on this machine that flat settings name."""
    inputs = []
    for options in options_of_parts(settings.get(PARTS)):
        inputs += inputs_of({f"data.{name}": value for name, value in options.items()})
    for name, value in settings.items():
        is_input = is_source(name) or name in BASE_MODEL_SETTINGS
        if not is_input or not value:
            continue
        sources = value if isinstance(value, list) else [value]
        for source in sources:
            path = str(source).removeprefix("file://")
            if is_local(path):
                inputs.append(Input(f"--{name}", path))
    return inputs


def _enclosing_folders(path: Path) -> list[tuple[Path, str]]:
    """Return each folder above a path, with the path's name in it: first as it is given, and then through its links."""
    spellings = [Path(os.path.abspath(path))]
    if path.resolve() not in spellings:
        spellings.append(path.resolve())
    pairs = []
    for spelling in spellings:
        pairs += [(folder, spelling.relative_to(folder).as_posix()) for folder in spelling.parents]
    return pairs


def _holds_run_files(folder: Path) -> bool:
    """Return whether a `fit` has used a folder, or another command has left results in it."""
    # The folders of models and of tokenizers have a list of files too.
    has_list_of_results = (folder / LIST_NAME).is_file() and not (folder / "tokenizer_config.json").exists()
    return has_list_of_results or is_run_folder(folder)


def _runs_around(inputs: Collection[Input]) -> list[RunFolder]:
    """Return the run folders that the inputs lie in, such as that of a checkpoint or of a config."""
    folders: set[Path] = set()
    for command_input in inputs:
        path = Path(os.path.expanduser(command_input.source.removeprefix("file://")))
        folders.update(folder for folder, _ in _enclosing_folders(path))
    return [RunFolder(folder) for folder in sorted(folders) if _holds_run_files(folder)]


def _is_saved_model_file(folder: Path, name: str) -> bool:
    """Return whether a folder holds a model or a tokenizer, and lit-text has written a file of this name there."""
    holds_model = (folder / "tokenizer_config.json").is_file() or (folder / "lit_text.json").is_file()
    if not holds_model:
        return False
    return name == LIST_NAME or name in model_folder.file_list(folder).names()


def _is_reserved_by_runs(name: str) -> bool:
    """Return whether a run keeps a name in its folder for itself. Inside `model/`, that folder's own list decides."""
    if name in SUBFOLDERS or name == LOCK:
        return True
    return belongs_to_run(name) and not name.startswith(f"{MODEL}/")


def _describe_owner(path: Path, allowed: Collection[str], runs: Collection[RunFolder]) -> str | None:
    """Describe the run or the model that a path is a file of, unless its name there is `allowed`."""
    for folder, name in _enclosing_folders(path):
        if _is_saved_model_file(folder, name):
            return f"the model in {folder}"
        if _is_reserved_by_runs(name) and name not in allowed and _holds_run_files(folder):
            return f"the run in {folder}"
    if not path.exists():
        return None
    for run in runs:  # A run may reach the file by a link.
        for name in run.files.names().difference(allowed):
            if (run / name).exists() and path.samefile(run / name):
                return f"the run in {run.path}"
    return None


def require_writable(path: Path) -> None:
    """Raise if a path cannot be written to, so that the user learns it before anything is computed."""
    target = path.resolve()
    if target.exists():
        # `os.access` lets root write to any file, so the mode is checked too.
        has_write_bit = target.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
        if not has_write_bit or not os.access(target, os.W_OK):
            raise UsageError(f"Cannot write {path}: it is read-only.")
    nearest_parent = next(parent for parent in target.parents if parent.exists())
    if not nearest_parent.is_dir() or not os.access(nearest_parent, os.W_OK):
        raise UsageError(f"Cannot write {path}: {nearest_parent} is not a folder that you may write to.")


def require_no_input(path: Path, option: str, inputs: Collection[Input]) -> None:
    """Refuse to write a file that one of the inputs reads, or would then read."""
    for command_input in inputs:
        if command_input.includes(path):
            harm = "is also the input, and would be replaced" if path.exists() else "would become part of the input"
            raise UsageError(f"{path} {harm}: {command_input.option} reads it. Give another {option}.")


def require_no_harm(
    path: Path, option: str, inputs: Collection[Input], allowed: Collection[str] = (), run: RunFolder | None = None
) -> None:
    """Refuse to write a file or a folder over an input, into one, or over a file of a run or of a model.

    Args:
        path: What is to be written.
        option: The option that chooses it.
        inputs: What this command and its run read.
        allowed: The names in a run folder that this output may have.
        run: The command's run folder.
    """
    require_no_input(path, option, inputs)
    runs = _runs_around(inputs)
    if run is not None:
        runs.insert(0, run)
    owner = _describe_owner(path, allowed, runs)
    if owner is not None:
        raise UsageError(f"{path} belongs to {owner}. Give another {option}.")


def path_of(given: str, option: str) -> Path:
    """Return the path of the local file that an option names."""
    if is_url(given):
        raise UsageError(f"{option} takes a local file. The run folder may be a URL.")
    if given.endswith("/"):
        raise UsageError(f"{given} is a folder. Give {option} a file in it.")
    path = Path(given).expanduser()
    if given == "./-":  # `Path` would shorten it to "-", which is standard output.
        return path.absolute()
    return path


def check_file(
    path: Path, option: str, inputs: Collection[Input], allowed: Collection[str] = (), run: RunFolder | None = None
) -> None:
    """Refuse a file that would do harm, or cannot be written. The arguments are those of `require_no_harm`."""
    try:
        if atomic.is_stream(path):
            return
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Give {option} a file in it.")
        require_no_harm(path, option, inputs, allowed=allowed, run=run)
        require_writable(path)
    except (OSError, RuntimeError) as error:  # Such as a name that is too long, or a loop of links.
        reason = getattr(error, "strerror", error)
        raise UsageError(f"Cannot write {path}: {reason}.") from None


def messages_aside_for(*paths: Path | None) -> AbstractContextManager[Any]:
    """Send all that is printed to standard error, if one of a command's files is standard output."""
    if any(path is not None and atomic.is_standard_output(path) for path in paths):
        return redirect_stdout(sys.stderr)
    return nullcontext()


def _is_written_by_runs(name: str) -> bool:
    """Return whether a run may write or delete the file that has this name in its folder.

    It never touches a file that it has moved aside, such as `predictions.kept.jsonl`.
    """
    is_wandb_file = name.startswith(f"{WANDB}/") and is_of_a_run(name)
    return is_listed_name(name) or name == LIST_NAME or is_wandb_file


def _run_file_that_is_read(folder: RunFolder, source: Input) -> Path | None:
    """Return a file of the run that a source reads, or would read once the run has written it."""
    # A glob that ends in a plain name, such as runs/*/predictions.jsonl, also takes in the files that are to come.
    file_name = os.path.basename(source.source)
    for name in (file_name, *(f"{subfolder}/{file_name}" for subfolder in SUBFOLDERS)):
        if _is_written_by_runs(name) and source.includes(folder / name):
            return folder / name
    # Any other source may reach one of the run's files through a link.
    written = {os.path.realpath(folder / name): name for name in folder.own_files() if _is_written_by_runs(name)}
    if not written:
        return None
    for file in files_of(source.source):
        real_path = os.path.realpath(file)
        if real_path in written:
            return folder / written[real_path]
    return None


def _reads_run_subfolder(folder: RunFolder, source: Input) -> bool:
    """Return whether a source is in one of the run's subfolders, and would take in the files to be written there."""
    for typical_name in ("samples/step-1.json", "specialization/step-1.json", "evaluations/test-earlier.jsonl"):
        typical_file = folder / typical_name
        is_in_subfolder = Path(source.source).resolve().is_relative_to(typical_file.parent.resolve())
        if is_in_subfolder and source.includes(typical_file):
            return True
    return False


def require_inputs_apart(folder: RunFolder, inputs: Collection[Input]) -> None:
    """Refuse a run whose data is one of its own files, or would take in the files that it writes."""
    for source in inputs:
        if source.is_model:
            continue
        run_file = _run_file_that_is_read(folder, source)
        if run_file is not None:
            raise UsageError(
                f"{source.option} reads {run_file}, and the run writes a file of that name. "
                "Copy it elsewhere, or choose another --run_dir."
            )
        if _reads_run_subfolder(folder, source):
            raise UsageError(
                f"{source.option} reads {source.source}, and the run would write there. Choose another --run_dir."
            )
