"""Loading a tokenizer, and carrying it inside a checkpoint."""

import json
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, MBart50Tokenizer, MBartTokenizer, PreTrainedTokenizerFast, T5Tokenizer

from lit_models.errors import ModelError, first_line
from lit_models.loading import exact_tokenizer, transformers_internals

T5_FAMILY = ("t5", "mt5", "umt5")
_TOKENS_THAT_MBART50_ADDS = 54  # They are its 52 language codes, the pad token and the mask token.


def _from_files(tokenizer_class: Any, files: dict[str, bytes], **options: Any) -> Any:
    folder = tempfile.mkdtemp(prefix="lit-text-tokenizer-")
    write_files(files, Path(folder))
    tokenizer = tokenizer_class.from_pretrained(folder, **options)
    # Tokenizers without a Rust backend read their files again when they are copied or saved.
    weakref.finalize(tokenizer, shutil.rmtree, folder, ignore_errors=True)
    return tokenizer


def _mbart_tokenizer_class(config: Any, piece_count: int) -> Any:
    """Tell mBART-50 from mBART-25. The two share one file and one config class, and differ in their language codes."""
    named_class = getattr(config, "tokenizer_class", None) or ""
    if "50" in named_class or config.vocab_size == piece_count + _TOKENS_THAT_MBART50_ADDS:
        return MBart50Tokenizer
    return MBartTokenizer


def _has_sentinels(pieces: Any) -> bool:
    """Return whether a SentencePiece vocabulary has T5's first sentinel, with or without a space before it."""
    ids = [pieces.piece_to_id(piece) for piece in ("<extra_id_0>", "▁<extra_id_0>")]
    return any(not pieces.is_unknown(piece_id) for piece_id in ids)


def _spells_any_text(pieces: Any) -> bool:
    """Return whether a SentencePiece model has byte fallback and no normalisation, as the tokenizer command's have."""
    probe = "\ufb01  \n\U0010fffd"
    return pieces.decode(pieces.encode(probe)) == probe


def from_sentencepiece(path: Path, config: Any) -> Any:
    """Build a T5 tokenizer with sentinels, or an mBART one with language codes, around a `.model` file."""
    from sentencepiece import SentencePieceProcessor

    pieces = SentencePieceProcessor(model_file=str(path))
    model_type = config.model_type
    # transformers finds the file under one name only, and takes the ids of the special tokens for granted.
    if model_type in T5_FAMILY:
        tokenizer_class: Any = T5Tokenizer
        file_name = "spiece.model"
        expected_ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2}
    elif model_type == "mbart":
        tokenizer_class = _mbart_tokenizer_class(config, piece_count=len(pieces))
        file_name = "sentencepiece.bpe.model"
        expected_ids = {"unk_id": 0, "bos_id": 1, "eos_id": 2}
    else:
        raise ModelError(
            f"A bare SentencePiece file serves T5 and mBART, not {model_type}. "
            "Give --model.tokenizer a tokenizer folder."
        )
    ids = {"pad_id": pieces.pad_id(), "eos_id": pieces.eos_id(), "unk_id": pieces.unk_id(), "bos_id": pieces.bos_id()}
    if any(ids[name] != expected_id for name, expected_id in expected_ids.items()):
        expected = ", ".join(f"{name}={expected_id}" for name, expected_id in expected_ids.items())
        raise ModelError(
            f"{path} does not fit {model_type}, which needs a vocabulary trained with {expected}. "
            "The tokenizer command makes one."
        )
    options = {"extra_ids": 0} if _has_sentinels(pieces) else {}
    files = {file_name: path.read_bytes()}
    if model_type in T5_FAMILY and _spells_any_text(pieces):
        tokenizer = _from_files(transformers_internals.T5Tokenizer, files, **options)
        return exact_tokenizer.with_byte_fallback(tokenizer)
    return _from_files(tokenizer_class, files, **options)


def load_tokenizer(source: str, config: Any, revision: str | None = None) -> Any:
    """Load the tokenizer of a hub name, a folder or a SentencePiece file."""
    path = Path(source)
    if path.is_dir():
        has_saved_tokenizer = (path / "tokenizer_config.json").exists() or (path / "tokenizer.json").exists()
        if not has_saved_tokenizer:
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
    ordinary_tokens = set(tokenizer.get_vocab()) - set(tokenizer.get_added_vocab())
    if len(ordinary_tokens) < 2:
        raise ModelError(f"{source} holds no vocabulary. Give one with --model.tokenizer.")
    return tokenizer


def to_files(tokenizer: Any) -> dict[str, bytes]:
    """Return the files that `save_pretrained` writes, in a form that transformers 4 reads too."""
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
    backend_file = folder / "tokenizer.json"
    if not backend_file.is_file():
        return
    backend = json.loads(backend_file.read_bytes())
    byte_level = _byte_level_steps(backend.get("pre_tokenizer"))
    if not byte_level:
        return
    # The steps that trim offsets have to know of the space, or they cut off the text's first character.
    for step in byte_level + _byte_level_steps(backend.get("post_processor")):
        step["add_prefix_space"] = True
    backend_file.write_text(json.dumps(backend, ensure_ascii=False), encoding="utf-8")
    # Some classes build that step anew from their settings.
    settings_file = folder / "tokenizer_config.json"
    settings = json.loads(settings_file.read_bytes())
    settings["add_prefix_space"] = True
    settings_file.write_text(json.dumps(settings, indent=2))


def write_files(files: dict[str, bytes], folder: Path) -> None:
    """Write the files that `to_files` returned into a folder."""
    for name, content in files.items():
        (folder / Path(name).name).write_bytes(content)


def from_files(files: dict[str, bytes]) -> Any:
    """Load a tokenizer from the files that `to_files` returned."""
    return _from_files(AutoTokenizer, files)
