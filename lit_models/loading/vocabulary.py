"""Loading a tokenizer, and carrying it inside a checkpoint."""

import json
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, MBart50Tokenizer, MBartTokenizer, PreTrainedTokenizerFast, T5Tokenizer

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


def for_publishing(files: dict[str, bytes]) -> dict[str, bytes]:
    """Return a tokenizer's files without this machine's paths, and with a class that transformers 4 has."""
    settings = json.loads(files["tokenizer_config.json"])
    settings = {name: value for name, value in settings.items() if not _is_path_setting(name, value)}
    if settings.get("tokenizer_class") == "TokenizersBackend":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"  # transformers 5 knows it by both names.
        # Version 4 would add token types by default, which a model such as ModernBERT refuses.
        settings.setdefault("model_input_names", PreTrainedTokenizerFast.model_input_names)
    return files | {"tokenizer_config.json": json.dumps(settings, indent=2).encode()}


def _is_path_setting(name: str, value: Any) -> bool:
    return name == "name_or_path" or (isinstance(value, str) and name.endswith(("_file", "_spm", "_path")))


def _byte_level_steps(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Return the byte-level steps in one stage of a `tokenizer.json`. The stage may be a sequence of steps."""
    stage = stage or {}
    steps = stage.get("pretokenizers") or stage.get("processors") or [stage]
    return [step for step in steps if step.get("type") in ("ByteLevel", "RobertaProcessing")]


def add_prefix_space(folder: Path) -> None:
    """Have a saved byte-level tokenizer put a space before each text, and so before each word of a list."""
    path = folder / "tokenizer.json"
    backend = json.loads(path.read_bytes()) if path.is_file() else {}
    byte_level = _byte_level_steps(backend.get("pre_tokenizer"))
    if not byte_level:
        return
    # The steps that trim offsets have to know of the space, or they cut off the text's first character.
    for step in byte_level + _byte_level_steps(backend.get("post_processor")):
        step["add_prefix_space"] = True
    path.write_text(json.dumps(backend, ensure_ascii=False), encoding="utf-8")
    # Some classes build that step anew from their settings.
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"add_prefix_space": True}, indent=2))


def write_files(files: dict[str, bytes], folder: Path) -> None:
    """Write what `to_files` gave."""
    for name, content in files.items():
        (folder / Path(name).name).write_bytes(content)


def from_files(files: dict[str, bytes]) -> Any:
    """The tokenizer that `to_files` was given."""
    return _from_files(AutoTokenizer, files)
