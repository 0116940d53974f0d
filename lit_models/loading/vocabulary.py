"""Loading a tokenizer, and carrying it inside a checkpoint."""

import json
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, MBart50Tokenizer, MBartTokenizer, T5Tokenizer

from lit_models.errors import ModelError, first_line

T5_FAMILY = ("t5", "mt5", "umt5")


def _from_files(tokenizer_class: Any, files: dict[str, bytes], **options: Any) -> Any:
    folder = tempfile.mkdtemp(prefix="lit-text-tokenizer-")
    write_files(files, Path(folder))
    tokenizer = tokenizer_class.from_pretrained(folder, **options)
    # Tokenizers without a Rust backend read their files again when they are copied or saved.
    weakref.finalize(tokenizer, shutil.rmtree, folder, ignore_errors=True)
    return tokenizer


def from_sentencepiece(path: Path, config: Any) -> Any:
    """A T5 tokenizer with sentinels, or an mBART one with language codes, around a `.model` file."""
    from sentencepiece import SentencePieceProcessor

    pieces, model_type = SentencePieceProcessor(model_file=str(path)), config.model_type
    ids = {"pad_id": pieces.pad_id(), "eos_id": pieces.eos_id(), "unk_id": pieces.unk_id(), "bos_id": pieces.bos_id()}
    # transformers finds the file under one name only, and takes these ids for granted.
    if model_type in T5_FAMILY:
        tokenizer_class: Any = T5Tokenizer
        name, expected = "spiece.model", {"pad_id": 0, "eos_id": 1, "unk_id": 2}
    elif model_type == "mbart":
        # The two mBARTs share one file and one config class, and differ in their language codes.
        is_fifty = "50" in (getattr(config, "tokenizer_class", None) or "") or config.vocab_size == len(pieces) + 54
        tokenizer_class = MBart50Tokenizer if is_fifty else MBartTokenizer
        name, expected = "sentencepiece.bpe.model", {"unk_id": 0, "bos_id": 1, "eos_id": 2}
    else:
        raise ModelError(
            f"A bare SentencePiece file serves T5 and mBART, not {model_type}. "
            "Give --model.tokenizer a tokenizer folder."
        )
    if any(ids[key] != value for key, value in expected.items()):
        wanted = ", ".join(f"{key}={value}" for key, value in expected.items())
        raise ModelError(
            f"{path} does not fit {model_type}, which needs a vocabulary trained with {wanted}. "
            "The tokenizer command makes one."
        )
    has_sentinels = any(not pieces.is_unknown(pieces.piece_to_id(mark + "<extra_id_0>")) for mark in ("", "▁"))
    return _from_files(tokenizer_class, {name: path.read_bytes()}, **({"extra_ids": 0} if has_sentinels else {}))


def load_tokenizer(source: str, config: Any, revision: str | None = None) -> Any:
    """The tokenizer of a hub name, a folder or a SentencePiece file."""
    path = Path(source)
    if path.is_dir() and not (path / "tokenizer_config.json").exists() and not (path / "tokenizer.json").exists():
        path = next(path.glob("*.model"), path)
    try:
        if path.is_file():
            return from_sentencepiece(path, config)
        tokenizer = AutoTokenizer.from_pretrained(source, revision=revision)
    except ModelError:
        raise
    except Exception as error:  # The hub, sentencepiece and tokenizers each raise their own.
        raise ModelError(
            f"Cannot load a tokenizer from {source} ({first_line(error)}). Give one with --model.tokenizer."
        ) from None
    # Where the files are missing, transformers builds a stub that spells every word as unknown.
    if len(set(tokenizer.get_vocab()) - set(tokenizer.get_added_vocab())) < 2:
        raise ModelError(f"{source} holds no vocabulary. Give one with --model.tokenizer.")
    return tokenizer


def to_files(tokenizer: Any) -> dict[str, bytes]:
    """The files that `save_pretrained` writes, in a form that transformers 4 reads too."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}
    settings = json.loads(files["tokenizer_config.json"])
    # transformers 4 raises on a list under this name.
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    return files | {"tokenizer_config.json": json.dumps(settings, indent=2).encode()}


def write_files(files: dict[str, bytes], folder: Path) -> None:
    """Write what `to_files` gave."""
    for name, content in files.items():
        (folder / Path(name).name).write_bytes(content)


def from_files(files: dict[str, bytes]) -> Any:
    """The tokenizer that `to_files` was given."""
    return _from_files(AutoTokenizer, files)
