"""Generates the text for each example of a batch, from all of its windows."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from lightning import Trainer

from datamodules.batch import Batch, Example
from datamodules.batching.pack import pack
from datamodules.batching.shapes import Shape, Shapes
from datamodules.encoding.inputs import EncodedInput
from datamodules.encoding.windows import Window
from lit_models.handlers.long_texts import GeneratedText
from lit_models.handlers.records import Record
from lit_models.handlers.text import TextHandler
from lit_models.loading.backbone import Backbone
from lit_models.metrics.gathering import from_all_ranks
from lit_models.speed.sharding import is_sharded
from lit_models.training.predicting import as_example
from lit_models.training.windows import run_windows


@dataclass
class Writer:
    """Does for a packed batch what `TextHandler.work` does for an endpoint.

    Attributes:
        write: Returns the generated text for each sequence of a batch.
    """

    write: Callable[[Batch], list[GeneratedText]]
    handler: TextHandler
    backbone: Backbone
    trainer: Trainer | None

    def records(self, batch: Batch) -> list[Record]:
        """Return a record for each example. Any after those are for filler."""
        texts = self._joined_texts(batch)
        truncated_rows = set()
        while True:
            inputs = self.handler.next_round(texts)
            if not self._on_any_device(bool(inputs)):
                break
            examples = [as_example(encoded) for encoded in inputs.values()]
            of_round = self._joined_texts(self._packed_like(batch, examples) if examples else batch)
            for (row, encoded), text in zip(inputs.items(), of_round, strict=False):
                texts[row] = text
                if encoded.truncated:
                    truncated_rows.add(row)
        records = [self.handler.record(text) for text in texts]
        for row in truncated_rows:
            records[row]["truncated"] = True
        return records

    def _joined_texts(self, batch: Batch) -> list[GeneratedText]:
        parts = run_windows(batch, self.write, self.handler.model, self.trainer)
        _, texts = next(parts)
        further_texts = (text for part, of_part in parts for text in of_part[: len(part.examples)])
        for row, example in enumerate(batch.examples):
            of_windows = [texts[row], *islice(further_texts, len(example.overflow))]
            windows = [Window(window.input_ids.tolist(), gap=window.gap) for window in example.windows]
            texts[row] = self.handler.join(EncodedInput(example.text, example.pair, windows), of_windows)
        return texts

    def _on_any_device(self, is_true_here: bool) -> bool:
        """Sharded devices gather weights together, so all have to go on while one does."""
        if self.trainer is None or not is_sharded(self.handler.model):
            return is_true_here
        return any(from_all_ranks(is_true_here, self.trainer))

    def _packed_like(self, batch: Batch, examples: list[Example]) -> Batch:
        shapes = None
        if batch.static:
            widest = Shape(len(batch.inputs.starts), self.handler.settings["max_input_length"], target_width=0)
            shapes = Shapes(usual=(), worst=widest)
        packed = pack(examples, self.backbone.pad_id, packing=batch.packed, shapes=shapes)
        return packed.to(batch.inputs.ids.device)
