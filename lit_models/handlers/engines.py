"""ONNX Runtime and CTranslate2 in the place of a `transformers` model and tokenizer, as far as handlers use those."""

import importlib
import json
import os
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

PACKAGES = {"onnx": "onnxruntime", "ctranslate2": "ctranslate2"}
"""The Python package that runs each engine."""
ONNX_FILE = "model.onnx"
CTRANSLATE2_FOLDER = "engine"


def checksum(path: Path) -> int:
    """Return the CRC-32 of a file."""
    value = 0
    with path.open("rb") as file:
        while part := file.read(2**22):
            value = zlib.crc32(part, value)
    return value


def _threads() -> int:
    """Return how many threads to use. ONNX Runtime would count the host's cores, and CTranslate2 stops at four."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("OMP_NUM_THREADS") or cores or 1)


class EngineTokenizer:
    """Runs a folder's `tokenizer.json`. `noted` has the attributes of the original that the file does not hold."""

    is_fast = True

    def __init__(self, folder: Path, noted: dict[str, Any]) -> None:
        from tokenizers import Tokenizer

        vars(self).update(noted)
        self._backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._has_types = noted["has_types"]
        self._backend.encode_special_tokens = noted["split_special_tokens"]
        self._size = self._backend.get_vocab_size()

    def __len__(self) -> int:
        return self._size

    def __call__(self, text: Any, text_pair: str | None = None, add_special_tokens: bool = True, **_: Any) -> Any:
        if not isinstance(text, str):
            encodings = self._backend.encode_batch_fast(text, add_special_tokens=add_special_tokens)
            return {"input_ids": [encoding.ids for encoding in encodings]}
        encoding = self._backend.encode(text, text_pair, add_special_tokens=add_special_tokens)
        types = encoding.type_ids if self._has_types else None
        return {"input_ids": encoding.ids, "token_type_ids": types, "offset_mapping": encoding.offsets}

    def convert_ids_to_tokens(self, index: int) -> str | None:
        return self._backend.id_to_token(index)

    def decode(self, ids: list[int], **_: Any) -> str:
        return self._backend.decode(ids, skip_special_tokens=False)


class Engine:
    """A model that takes NumPy arrays, on the CPU."""

    device = SimpleNamespace(type="cpu")

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        names = {int(index): name for index, name in config.get("id2label", {}).items()}
        config["id2label"] = dict(sorted(names.items()))
        config.setdefault("pad_token_id", None)
        self.config = SimpleNamespace(**config)

    @staticmethod
    def as_input(rows: list[list[int]]) -> np.ndarray:
        return np.array(rows, dtype=np.int64)


class OnnxModel(Engine):
    """An encoder with its head."""

    def __init__(self, library: Any, folder: Path, engine: dict[str, Any]) -> None:
        super().__init__(folder)
        options = library.SessionOptions()
        options.intra_op_num_threads = _threads()
        options.log_severity_level = 3  # Errors only.
        self._session = library.InferenceSession(str(folder / ONNX_FILE), options, ["CPUExecutionProvider"])
        self._input_names = [argument.name for argument in self._session.get_inputs()]

    def forward(self, input_ids: np.ndarray, attention_mask: np.ndarray, token_type_ids: Any = None) -> Any:
        types = np.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": types}
        outputs = self._session.run(None, {name: inputs[name] for name in self._input_names})
        return SimpleNamespace(logits=outputs[0])

    __call__ = forward


class CTranslate2Model(Engine):
    """An encoder-decoder. The names of its tokens are their ids."""

    def __init__(self, library: Any, folder: Path, engine: dict[str, Any]) -> None:
        super().__init__(folder)
        self.search_options = engine["search"]
        self._start_id = engine["start_id"]
        self._forced_first_ids = engine["forced_first_ids"]
        self._forced_last_ids = engine["forced_last_ids"]
        self._translator = library.Translator(str(folder / CTRANSLATE2_FOLDER), intra_threads=_threads())

    def search(self, input_ids: np.ndarray, attention_mask: np.ndarray) -> list[tuple[list[int], float, bool]]:
        """Return for each row the ids as `generate` would give them, their log probability, and whether they ended."""
        rows = [list(map(str, ids[mask == 1])) for ids, mask in zip(input_ids, attention_mask, strict=True)]
        prefixes = None
        if self._forced_first_ids:
            prefixes = [list(map(str, self._forced_first_ids))] * len(rows)
        options = {"max_input_length": 0, "return_scores": True, "return_end_token": True} | self.search_options
        sequences = []
        for result in self._translator.translate_batch(rows, prefixes, **options):
            tokens = result.hypotheses[0]
            ids = [self._start_id, *map(int, tokens)]
            has_ended = bool(tokens) and tokens[-1] in options["end_token"]
            if not has_ended:
                ids += self._forced_last_ids
            log_probability = result.scores[0] * len(tokens) ** options["length_penalty"]
            sequences.append((ids, log_probability, has_ended))
        return sequences


def load_engine(folder: Path, engine: dict[str, Any]) -> tuple[EngineTokenizer, Engine]:
    """Load the tokenizer and the model of an engine's folder. `engine` is that entry of its settings."""
    # Neither engine would notice a changed byte, or a file of another export.
    for name, expected in engine["files"].items():
        if not (folder / name).is_file() or checksum(folder / name) != expected:
            raise ValueError(f"its {name} is missing, damaged or from another export")
    package = PACKAGES[engine["name"]]
    try:
        library = importlib.import_module(package)
    except ImportError:
        raise ImportError(f"it runs on {package}: pip install {package}") from None
    model_class = OnnxModel if engine["name"] == "onnx" else CTranslate2Model
    return EngineTokenizer(folder, engine["tokenizer"]), model_class(library, folder, engine)
