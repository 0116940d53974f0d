"""The words that decided a module's predictions: for `predict --explain`, and for the mistakes in the report."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from lightning import Callback, Trainer

from datamodules.batch import Batch
from datamodules.encoding.inputs import TextAndPair
from lit_models import EncoderModule, ModelError, TextModule
from lit_models.handlers.base import Work, finish
from lit_models.handlers.reasons import CANNOT_EXPLAIN, explain
from lit_models.handlers.records import Evidence, Record
from lit_models.speed.sharding import is_sharded
from lit_models.training import predicting

_COMPILES_EACH_SHAPE = ("xla", "neuron")
_PASSES_PER_TOKEN = 3
_MAX_PASSES_PER_WINDOW = 130


def can_explain(module: TextModule) -> bool:
    """Return whether a module's task gives reasons. The model need not be loaded."""
    return isinstance(module, EncoderModule) and module.spec.handler.explains


def require_explains(module: TextModule) -> None:
    """Raise if a module's task gives no reasons."""
    if not can_explain(module):
        raise ModelError(f"{CANNOT_EXPLAIN}. This model is for {module.spec.name}, so leave out --explain.")


def runs_any_batch(module: TextModule) -> bool:
    """Return whether one device can run batches of any shape and number, whatever the other devices do."""
    return module.device.type not in _COMPILES_EACH_SHAPE and not is_sharded(module.model)


def inputs_with_fields(batch: Any) -> dict[int, str]:
    """Return by their index the inputs that a template has built. Unlike those in records, they know their fields."""
    if not isinstance(batch, Batch):
        return {}
    examples = zip(batch.indices, batch.examples, strict=False)  # The indices after the examples are filler.
    return {index: example.filled for index, example in examples if example.filled is not None}


class Explainer:
    """Finds reasons with a module that is in eval mode. It counts the `tokens` that the module reads for them."""

    def __init__(self, module: TextModule) -> None:
        self._module = cast(EncoderModule, module)
        self._handler = module.handler
        self.tokens = 0

    def _outputs(self, texts: Sequence[TextAndPair]) -> Work[list[Any]]:
        module = self._module
        outputs: dict[int, Any] = {}
        for batch in predicting.batches_of(texts, self._handler, None, None, module.backbone):
            rows = module.head.served_outputs(module(batch.to(module.device)))
            outputs.update(zip(batch.indices, rows, strict=False))
            self.tokens += batch.tokens
            yield
        return [outputs[index] for index in range(len(texts))]

    def likely_tokens(self, text: str, pair: str | None) -> int:
        """Return about how many tokens the module would read to explain an input."""
        (encoded,) = self._handler.encode([(text, pair)])
        lengths = [len(window.ids) for window in encoded.windows]
        return sum(lengths) + max(lengths) * min(_PASSES_PER_TOKEN * max(lengths), _MAX_PASSES_PER_WINDOW)

    @torch.no_grad()
    def evidence(self, text: str, record: Record) -> list[Evidence]:
        """Return the words that decided a record. `text` is its input, with its fields if it has any."""
        return finish(explain(self._handler, self._outputs, text, record.get("pair"), record))


class Reasons(Callback):
    """Adds the words that decided each prediction of `trainer.predict` to its record, as `evidence`.

    It is for models that predict a class, a set of labels or a number. In the trainer's callbacks, put it before the
    `PredictionWriter`.
    """

    def setup(self, trainer: Trainer, pl_module: TextModule, stage: str) -> None:
        require_explains(pl_module)

    def on_predict_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        if not runs_any_batch(pl_module):
            raise ModelError(
                "--explain cannot run on a sharded model, or on a device that compiles each shape. "
                "Give --trainer.strategy auto, and a CPU or GPU as --trainer.accelerator."
            )

    def on_predict_batch_end(self, trainer: Trainer, pl_module: TextModule, outputs: Any, batch: Any, *_: Any) -> None:
        explainer = Explainer(pl_module)
        filled = inputs_with_fields(batch)
        for record in outputs:
            record["evidence"] = explainer.evidence(filled.get(record["index"], record["input"]), record)
