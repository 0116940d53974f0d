"""Stands in for a `transformers` tokenizer and model, as far as handlers use them. It is copied into model folders."""

import importlib
import json
import os
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

PACKAGES = {"onnx": "onnxruntime", "ctranslate2": "ctranslate2"}
ONNX_FILE, CTRANSLATE2_FOLDER = "model.onnx", "engine"


def checksum(path: Path) -> int:
    """The CRC-32 of a file."""
    value = 0
    with path.open("rb") as file:
        while part := file.read(2**22):
            value = zlib.crc32(part, value)
    return value


def _threads() -> int:
    """Left alone, one engine counts the host's cores, not the container's, and the other stops at four."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("OMP_NUM_THREADS") or cores or 1)


class EngineTokenizer:
    """`tokenizer.json`, with the attributes that export has noted of the original."""

    is_fast = True

    def __init__(self, folder: Path, noted: dict[str, Any]) -> None:
        from tokenizers import Tokenizer

        vars(self).update(noted)
        self._backend, self._has_types = Tokenizer.from_file(str(folder / "tokenizer.json")), noted["has_types"]
        self._backend.encode_special_tokens = noted["split_special_tokens"]
        self._size = self._backend.get_vocab_size()

    def __len__(self) -> int:
        return self._size

    def __call__(self, text: Any, text_pair: str | None = None, add_special_tokens: bool = True, **_: Any) -> Any:
        if not isinstance(text, str):
            encoded = self._backend.encode_batch_fast(text, add_special_tokens=add_special_tokens)
            return {"input_ids": [each.ids for each in encoded]}
        one = self._backend.encode(text, text_pair, add_special_tokens=add_special_tokens)
        return {"input_ids": one.ids, "token_type_ids": one.type_ids if self._has_types else None}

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
        self.config = SimpleNamespace(**{"pad_token_id": None} | config | {"id2label": dict(sorted(names.items()))})

    @staticmethod
    def as_input(rows: list[list[int]]) -> np.ndarray:
        return np.array(rows, dtype=np.int64)


class OnnxModel(Engine):
    """An encoder with its head."""

    def __init__(self, library: Any, folder: Path, engine: dict[str, Any]) -> None:
        super().__init__(folder)
        options = library.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = _threads(), 3
        self._session = library.InferenceSession(str(folder / ONNX_FILE), options, ["CPUExecutionProvider"])
        self._names = [each.name for each in self._session.get_inputs()]

    def forward(self, input_ids: np.ndarray, attention_mask: np.ndarray, token_type_ids: Any = None) -> Any:
        types = np.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": types}
        return SimpleNamespace(logits=self._session.run(None, {name: inputs[name] for name in self._names})[0])

    __call__ = forward


class CTranslate2Model(Engine):
    """An encoder-decoder. The names of its tokens are their ids."""

    def __init__(self, library: Any, folder: Path, engine: dict[str, Any]) -> None:
        super().__init__(folder)
        self._search, self._start = engine["search"], engine["start_id"]
        self._forced, self._last = engine["forced_first_ids"], engine["forced_last_ids"]
        self._translator = library.Translator(str(folder / CTRANSLATE2_FOLDER), intra_threads=_threads())

    def search(self, input_ids: np.ndarray, attention_mask: np.ndarray) -> list[tuple[list[int], float]]:
        """For each row, the ids as `generate` gives them, and their log probability."""
        rows = [list(map(str, ids[mask == 1])) for ids, mask in zip(input_ids, attention_mask, strict=True)]
        prefixes = [list(map(str, self._forced))] * len(rows) if self._forced else None
        options = {"max_input_length": 0, "return_scores": True, "return_end_token": True} | self._search
        found = []
        for each in self._translator.translate_batch(rows, prefixes, **options):
            ids = list(map(int, each.hypotheses[0]))
            ending = [] if set(each.hypotheses[0][-1:]) & set(options["end_token"]) else self._last
            found.append(([self._start, *ids, *ending], each.scores[0] * len(ids) ** options["length_penalty"]))
        return found


def load_engine(folder: Path, settings: dict[str, Any]) -> tuple[EngineTokenizer, Engine]:
    """Its tokenizer and its model. Neither engine would notice a changed byte, or another export's file."""
    engine = settings["engine"]
    for name, expected in engine["files"].items():
        if not (folder / name).is_file() or checksum(folder / name) != expected:
            raise ValueError(f"its {name} is missing, damaged or from another export")
    try:
        library = importlib.import_module(package := PACKAGES[engine["name"]])
    except ImportError:
        raise ImportError(f"it runs on {package}: pip install {package}") from None
    kind = OnnxModel if engine["name"] == "onnx" else CTranslate2Model
    return EngineTokenizer(folder, engine["tokenizer"]), kind(library, folder, engine)
