"""What turns a model's outputs into an endpoint's response."""

import inspect
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from datamodules.encoding.text import TextEncoder
from datamodules.subclasses import subclasses


@dataclass
class Result:
    """What the model made of one text, and whether the text had to be cut."""

    output: Any
    truncated: bool


_MOST_SLOTS, _MOST_PADDING = 1024, 48
TEXT, NUMBER, INTEGER = {"type": "string"}, {"type": "number"}, {"type": "integer"}
CUT = {"truncated": {"const": True}}


def list_of(items: dict[str, Any]) -> dict[str, Any]:
    """A JSON schema."""
    return {"type": "array", "items": items}


def object_of(required: dict[str, Any], optional: dict[str, Any] | None = None) -> dict[str, Any]:
    """The JSON schema of an object with no other fields."""
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def softmax(logits: Any) -> np.ndarray:
    """Over the last axis."""
    shares = np.exp(np.asarray(logits, dtype=float) - np.max(logits, axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


class Handler:
    """Serves one kind of output. `settings` is the folder's lit_text.json."""

    loader: ClassVar[str]
    """The name of the `transformers` class that loads the folder."""
    tasks: ClassVar[tuple[str, ...]] = ()
    """Those whose folders it serves where they do not name their handler."""
    most_characters: ClassVar[int | None] = None
    """In one request, where texts are not cut and the work would have no other bound."""
    example_text: ClassVar[str] = "Your text here."
    """For the model card. `{mask}` stands for the tokenizer's mask token."""
    example_output: ClassVar[str] = "model(**inputs).logits"
    """For the model card: an expression in `tokenizer`, `model` and `inputs`."""

    def __init__(self, model: Any, tokenizer: Any, settings: dict[str, Any]) -> None:
        self.model, self.tokenizer, self.settings = model, tokenizer, settings

    @classmethod
    def example_arguments(cls, text: str) -> str:
        """For the model card: the code that hands a text to the tokenizer."""
        return repr(text)

    @classmethod
    def named_by(cls, settings: dict[str, Any]) -> type["Handler"]:
        """The handler of a folder."""
        by_task = [each.__name__ for each in subclasses(cls) if settings["task"] in each.tasks]
        name = settings.get("handler") or [*by_task, "TextHandler"][0]
        if found := [each for each in subclasses(cls) if each.__name__ == name]:
            return found[-1]
        raise ValueError(f"its handler {name} has not been imported; give its Python module as --module")

    def results(self, texts: list[tuple[str, str | None]]) -> list[Result]:
        """Encode texts, each with its second text or None, and run them in batches."""
        settings, pairs = self.settings, None if texts[0][1] is None else [pair or "" for _, pair in texts]
        encode = TextEncoder(self.tokenizer, settings["max_input_length"], settings.get("special_as_text", ()))
        encoded = encode([settings["prefix"] + text for text, _ in texts], pairs, count_all=False)
        outputs: dict[int, Any] = {}
        for batch in self._batches([len(each.ids) for each in encoded]):
            inputs = self.inputs([encoded[at].ids for at in batch])
            if encoded[0].types is not None and self._takes_types:
                inputs["token_type_ids"] = self._padded([encoded[at].types or [] for at in batch], 0)
            outputs.update(zip(batch, self.run(inputs), strict=True))
        return [Result(outputs[at], each.truncated) for at, each in enumerate(encoded)]

    def batch_limits(self) -> tuple[int, float, float]:
        """The most texts, slots and slots of padding in a batch. On a CPU, two batches beat a badly padded one."""
        return (128, _MOST_SLOTS, _MOST_PADDING) if self.model.device.type == "cpu" else (32, math.inf, math.inf)

    def _batches(self, lengths: list[int]) -> list[list[int]]:
        """Texts of like length go together."""
        (most_texts, most_slots, most_padding), tokens = self.batch_limits(), 0
        batches: list[list[int]] = []
        for index in sorted(range(len(lengths)), key=lengths.__getitem__):
            count, tokens = len(batches[-1]) + 1 if batches else 1, tokens + lengths[index]
            slots = count * lengths[index]
            if 1 < count <= most_texts and slots <= most_slots and slots - tokens <= most_padding:
                batches[-1].append(index)
            else:
                batches.append([index])
                tokens = lengths[index]
        return batches

    @cached_property
    def _takes_types(self) -> bool:
        return "token_type_ids" in inspect.signature(getattr(self.model, "forward", self.run)).parameters

    def inputs(self, ids: list[list[int]]) -> dict[str, Any]:
        """A padded batch. The pad token is the model's, since a tokenizer such as GPT-2's has none."""
        return {
            "input_ids": self._padded(ids, self.model.config.pad_token_id or 0),
            "attention_mask": self._padded([[1] * len(each) for each in ids], 0),
        }

    def _padded(self, rows: list[list[int]], fill: int) -> Any:
        width, on_left = max(1, *map(len, rows)), self.tokenizer.padding_side == "left"
        rows = [[fill] * (width - len(row)) + row if on_left else row + [fill] * (width - len(row)) for row in rows]
        if "engine" in self.settings:
            return self.model.as_input(rows)
        import torch

        return torch.tensor(rows, device=self.model.device)

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        """One output for each row of a padded batch, as plain values."""
        return self.model(**inputs).logits.tolist()

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        """The response, as plain values. `bare` means that the texts did not come under "inputs"."""
        raise NotImplementedError

    def schema(self) -> dict[str, Any]:
        """The JSON schema of what `respond` gives."""
        return {}

    def record(self, text: str, result: Result) -> dict[str, Any]:
        """What the `predict` command says of a text."""
        return {"prediction": result.output if text.strip() else ""}
