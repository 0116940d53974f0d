"""Recognises the files that lit-text writes. A folder of data may hold a run, whose files are no part of the data."""

import re
from functools import cache
from pathlib import Path

_EVALUATION = r"(validate|test|predict)-(step-\d+-[0-9a-f]{8}|earlier)"
RUN_FILE = re.compile(
    r"config\.yaml|metrics\.jsonl|run\.json|(test_|cv_)?predictions\.jsonl|report\.html"
    r"|training-inputs\.npz|fold-table\.npz"
    r"|checkpoints/(best|last|step-\d+)\.ckpt|checkpoints/compiler-cache\.bin"
    r"|checkpoints-former/(best|abandoned)-\d+\.ckpt"
    rf"|samples/(step-\d+|test|later-test|{_EVALUATION})(\.json|(-part-\w+)?\.parquet)"
    r"|samples/step-\d+\.jsonl"
    rf"|specialization/(step-\d+|{_EVALUATION})\.(json|png)"
    rf"|evaluations/{_EVALUATION}\.jsonl?"
    r"|tensorboard/events\.out\.tfevents\..+|profile/(fit|validate|test|predict)-profile.+"
)
"""Matches the names of a run's files, relative to its folder. It leaves out the model folder and W&B's files."""

TOKENIZER_FILES = frozenset({"tokenizer.json", "tokenizer_config.json", "spiece.model", "sentencepiece.bpe.model"})
"""The names of the files that the `tokenizer` command writes."""

# A file that was moved aside has this before its suffix.
_KEPT_INFIX = re.compile(r"\.kept(-\d+)?(?=\.\w+$)")
_WANDB_FILE = re.compile(r"wandb/((offline-)?run-\d+_\d+-.+|latest-run/.+|debug[\w.-]*\.log)")


def is_of_a_run(name: str) -> bool:
    """Return whether a name in a run folder is that of a run's file, of one that was moved aside, or of W&B's."""
    original_name = _KEPT_INFIX.sub("", name)
    return bool(RUN_FILE.fullmatch(original_name) or _WANDB_FILE.fullmatch(name))


def _is_tokenizer_file(path: Path) -> bool:
    has_such_a_name = _KEPT_INFIX.sub("", path.name) in TOKENIZER_FILES
    return has_such_a_name and path.with_name("tokenizer_config.json").is_file()


def without_results(files: list[str], root: str) -> list[str]:
    """Leave out the files of the run folders, model folders and tokenizers that are at or below `root`."""

    @cache
    def is_run_folder(folder: Path) -> bool:
        has_record = (folder / "run.json").is_file() and (folder / "config.yaml").is_file()
        return has_record or (folder / ".lit-text-files").is_file()

    @cache
    def is_model_folder(folder: Path) -> bool:
        return (folder / "lit_text.json").is_file()

    def is_result(file: str) -> bool:
        folder = Path(root)
        parts = Path(file).relative_to(folder).parts
        for depth, part in enumerate(parts):
            if depth > 0 and is_model_folder(folder):
                return True
            if is_run_folder(folder) and is_of_a_run("/".join(parts[depth:])):
                return True
            folder /= part
        return False

    return [file for file in files if not is_result(file) and not _is_tokenizer_file(Path(file))]
