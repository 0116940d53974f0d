"""The base class of handlers: from texts to a model's outputs, and from those to records and responses."""

import copy
import inspect
from collections.abc import Generator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from datamodules.encoding.inputs import EncodedInput, TextAndPair, encode_texts
from datamodules.encoding.windows import Window, Windowing
from datamodules.subclasses import subclasses
from lit_models.handlers.batching import BatchLimits, batches_by_length
from lit_models.handlers.products import quick_products
from lit_models.handlers.records import Evidence, Record
from lit_models.handlers.schemas import Schema
from lit_models.handlers.settings import ServingSettings

Outcome = TypeVar("Outcome")
Work = Generator[None, None, Outcome]
"""A job that pauses between its batches, so that a server can take turns among its requests."""


def finish(work: Work[Outcome]) -> Outcome:
    """Do a job without a pause, and return its outcome."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


@dataclass
class Result:
    """Holds the model's output for one text, whether the text had to be cut, and any evidence that was asked for."""

    output: Any
    truncated: bool
    evidence: list[Evidence] | None = None

    @property
    def unfinished(self) -> bool:
        """Whether the output is a generated text that was stopped by the limit of new tokens."""
        return getattr(self.output, "unfinished", False)

    def noting_truncation(self, entry: dict[str, Any]) -> dict[str, Any]:
        """Return this text's entry of a response, with "truncated" added if the text was cut."""
        return entry | {"truncated": True} if self.truncated else entry


class Decision(NamedTuple):
    """A part of a prediction for which reasons can be given.

    Attributes:
        output: The index of the model's output that stands for it.
        label: Its name, where a prediction may have several.
        is_number: Whether the words that lower that output are reasons too.
    """

    output: int
    label: str | None = None
    is_number: bool = False

    def importance(self, weight: float) -> float:
        """Return what words are ranked by, given their weight."""
        return abs(weight) if self.is_number else weight


def softmax(logits: Any) -> np.ndarray:
    """Turn logits into probabilities along the last axis."""
    logits = np.asarray(logits, dtype=float)
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


class Handler:
    """Turns a model's outputs into predictions, in the same way for validation, `predict` and every endpoint.

    For a new kind of output, override `record`. To give the endpoint's response another shape, override `respond` and
    `schema`. Override `run` if the output for a text is not one row of logits.

    Args:
        model: A `transformers` model, or an exported ONNX or CTranslate2 model in its place.
        tokenizer: The model's tokenizer.
        settings: The content of the model folder's `lit_text.json`.
    """

    loader: ClassVar[str] = "AutoModelForSequenceClassification"
    """The name of the `transformers` class that loads the folder."""
    blank: ClassVar[Record] = {"prediction": ""}
    """The record for an empty input."""
    tasks: ClassVar[tuple[str, ...]] = ()
    """The tasks that it serves if a model folder names no handler. Folders of the first release name none."""
    windowing: ClassVar[Windowing | None] = None
    """How a long input is read by a model that lit-text has not trained. A trained one has that in its settings."""
    joins_by: ClassVar[Literal["max", "mean"]] = "mean"
    """How the logits of a long text's windows become its own, in training too."""
    explains: ClassVar[bool] = False
    """Whether it gives reasons. It then has `decisions`."""
    example_text: ClassVar[str] = "Your text here."
    """The input in the model card's example. `{mask}` stands for the tokenizer's mask token."""
    example_output: ClassVar[str] = "model(**inputs).logits"
    """What the model card's example prints: an expression in `tokenizer`, `model` and `inputs`."""

    def __init__(self, model: Any, tokenizer: Any, settings: ServingSettings) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.settings = settings

    @staticmethod
    def named_by(settings: ServingSettings) -> type["Handler"]:
        """Return the class that serves a folder with these settings."""
        handlers = subclasses(Handler)
        by_task = {task: handler.__name__ for handler in reversed(handlers) for task in handler.tasks}
        name = settings.get("handler") or by_task.get(settings["task"], "TextHandler")
        by_name = {handler.__name__: handler for handler in handlers}
        if name not in by_name:
            raise ValueError(f"its handler {name} has not been imported; give its Python module as --module")
        return by_name[name]

    @classmethod
    def example_arguments(cls, text: str) -> str:
        """Return the code with which the model card's example hands a text to the tokenizer."""
        return repr(text)

    def prepare_model(self) -> None:
        """Adjust a `transformers` model that has just been loaded from its folder. Engines are made from it."""

    @cached_property
    def label_names(self) -> list[str]:
        """The names of the head's outputs, by id."""
        names = self.model.config.id2label
        return [names[index] for index in range(len(names))]

    # From outputs to records and responses.

    def record(self, output: Any) -> Record:
        """Return the record for one text: a dictionary with its `"prediction"`, and any other fields.

        Args:
            output: The model's output for the text. By default that is a row of numbers, one for each output of the
                head.
        """
        raise NotImplementedError

    def record_for(self, text: str, result: Result) -> Record:
        """Return the `record` of a result, or the blank one if the text is empty."""
        if not text.strip():
            return self.blank_record()
        record = self.record(result.output)
        if result.truncated:
            record["truncated"] = True
        return record

    @classmethod
    def blank_record(cls) -> Record:
        """Return a copy of `blank` that the caller may change."""
        return copy.deepcopy(cls.blank)

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        """Return the endpoint's response to a request, as values that JSON can hold. By default it lists the records.

        Args:
            texts: The texts of the request.
            results: One for each text. Its `output` is the model's, and `truncated` says whether the text was cut.
            bare: Whether the request was only a text or a list of texts, and not an object with `"inputs"`.
        """
        return [self.record_for(text, result) for text, result in zip(texts, results, strict=True)]

    def schema(self) -> Schema:
        """Return the JSON schema of the response, for the OpenAPI description. The default allows anything."""
        return {}

    # For reasons.

    def decisions(self, record: Record) -> list[Decision]:
        """Return the parts of a record's prediction for which reasons are to be found."""
        raise NotImplementedError

    def support(self, outputs: np.ndarray, index: int) -> np.ndarray:
        """Return how strongly each row of outputs speaks for one of them. A word's weight is the fall in this."""
        return outputs[:, index]

    # From texts to outputs.

    def encode(self, texts: Sequence[TextAndPair]) -> list[EncodedInput]:
        """Turn texts into token ids, as the training did."""
        return encode_texts(
            self.tokenizer,
            texts,
            limit=self.settings["max_input_length"],
            prefix=self.settings["prefix"],
            as_text=self.settings.get("special_as_text", []),
            windowing=self.settings.get("windowing"),
        )

    @property
    def reads_whole_texts(self) -> bool:
        """Whether a text may be read to its end, so that its length has to be bounded."""
        return self.settings.get("windowing") is not None

    def results(self, texts: Sequence[TextAndPair]) -> list[Result]:
        """Return the result of each text."""
        return finish(self.work(texts))

    def work(self, texts: Sequence[TextAndPair]) -> Work[list[Result]]:
        """Encode texts, and run the model on them."""
        return (yield from self._work_on(self.encode(texts)))

    def _work_on(self, inputs: list[EncodedInput]) -> Work[list[Result]]:
        """Run the model on the windows of some inputs, in batches of similar length."""
        windows = [window for encoded in inputs for window in encoded.windows]
        lengths = [len(window.ids) for window in windows]
        outputs: list[Any] = [None] * len(windows)
        for batch in batches_by_length(lengths, self.batch_limits()):
            yield
            padded = self.pad([windows[index] for index in batch])
            with nullcontext() if "engine" in self.settings else quick_products(self.model):
                batch_outputs = self.run(padded)
            for index, output in zip(batch, batch_outputs, strict=True):
                outputs[index] = output

        remaining = iter(outputs)
        results = []
        for encoded in inputs:
            window_outputs = list(islice(remaining, len(encoded.windows)))
            results.append(Result(self.join(encoded, window_outputs), encoded.truncated))
        return results

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        """Run the model on a padded batch, and return one output for each row, as plain values."""
        return self.model(**inputs).logits.tolist()

    def join(self, encoded: EncodedInput, outputs: list[Any]) -> Any:
        """Return the output of a text, from those of its windows."""
        if len(outputs) == 1:
            return outputs[0]
        reduce = np.max if self.joins_by == "max" else np.mean
        return reduce(outputs, axis=0).tolist()

    def batch_limits(self) -> BatchLimits:
        """Return how large a batch may be. On a CPU, two batches are quicker than a badly padded one."""
        if self.model.device.type == "cpu":
            return BatchLimits(rows=128, slots=1024, padding=48)
        return BatchLimits()

    def pad(self, windows: list[Window]) -> dict[str, Any]:
        """Return the model's arguments for some windows."""
        pad_id = self.model.config.pad_token_id or 0  # A tokenizer such as GPT-2's has no pad token.
        inputs = {
            "input_ids": self._padded([window.ids for window in windows], pad_id),
            "attention_mask": self._padded([[1] * len(window.ids) for window in windows], 0),
        }
        if windows[0].types is not None and self._takes_types:
            inputs["token_type_ids"] = self._padded([window.types or [] for window in windows], 0)
        return inputs

    @cached_property
    def _takes_types(self) -> bool:
        if not hasattr(self.model, "forward"):
            return False
        return "token_type_ids" in inspect.signature(self.model.forward).parameters

    def _padded(self, rows: list[list[int]], fill: int) -> Any:
        width = max(1, *map(len, rows))
        if self.tokenizer.padding_side == "left":
            rows = [[fill] * (width - len(row)) + row for row in rows]
        else:
            rows = [row + [fill] * (width - len(row)) for row in rows]
        if "engine" in self.settings:
            return self.model.as_input(rows)
        import torch

        return torch.tensor(rows, device=self.model.device)
