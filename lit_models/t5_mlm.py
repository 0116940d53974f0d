"""T5's span-corruption pretraining."""

import logging
from typing import Any, cast

from torch import Tensor

from datamodules.batch import IGNORE, Batch, Example
from lit_models.defaults.pretraining import PretrainingDefaults
from lit_models.errors import ModelError
from lit_models.handlers import Handler
from lit_models.handlers.records import Record
from lit_models.handlers.text import SpanHandler
from lit_models.metrics import Ratio
from lit_models.metrics.scorer import Scorer
from lit_models.metrics.specialization import require_measurable
from lit_models.metrics.table import BatchOutputs
from lit_models.metrics.text_loss import TextLossScorer, text_numbers
from lit_models.seq2seq import Seq2SeqModule, split_by_example
from lit_models.task import Task

log = logging.getLogger(__name__)


def spelled_chunk(example: Example, handler: Handler) -> Record:
    """Return the input and the target of a chunk, which has no text of its own. A text to predict for needs neither."""
    if example.target_ids is None:
        return {}
    spell = cast(SpanHandler, handler).spell
    return {"input": spell(example.input_ids.tolist()), "target": spell(example.target_ids.tolist())}


class T5MLM(Seq2SeqModule):
    """Pretrains a T5 to fill in masked spans of text, which is called span corruption.

    It also logs how specialised the encoder's attention heads are: see `specialization_metric`.
    """

    spec = Task(
        "mlm",
        "Span filling",
        scores={"loss": "min", "acc": "max", "text_loss": "min", "text_acc": "max", "bits_per_byte": "min"},
        handler=SpanHandler,
        measures_heads=True,
        validates_first=True,
        predicts_every_batch=False,  # Its scores need no generation, which would take far longer than they do.
        defaults=PretrainingDefaults(rate=3e-4, batch_size=4),
    )
    free_options = ("specialization_examples",)

    def __init__(self, pretrained: str = "google-t5/t5-small", specialization_examples: int = 4, **kwargs: Any) -> None:
        """Pretrains a T5 on span corruption.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too.
            specialization_examples: The number of examples on which head specialization is measured, at each logged
                step and each validation. It counts the examples of all devices together. 0 turns the metric off.
            **kwargs: The options of `Seq2SeqModule`.
        """
        super().__init__(pretrained, **kwargs)
        if specialization_examples < 0:
            raise ModelError(f"--model.specialization_examples must be at least 0, not {specialization_examples}.")
        self.specialization_examples = specialization_examples
        self.eval_metrics["acc"] = Ratio()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.specialization_examples and self.head_meter is None:
            try:
                require_measurable(self.backbone.config)
            except ModelError as error:
                log.warning("%s It is not logged.", error)
            else:
                self.watch_heads(self.specialization_examples)

    def example_scorer(self) -> Scorer:
        return TextLossScorer()

    def evaluate_batch(self, batch: Batch) -> BatchOutputs:
        """Evaluate a batch, and also score each example on its masked words alone, without the sentinels."""
        evaluated = super().evaluate_batch(batch)
        if evaluated.token_losses is not None and isinstance(self.evaluation.scorer, TextLossScorer):
            best_ids = split_by_example(evaluated.outputs.flatten(), batch)
            evaluated.numbers = [
                text_numbers(example, losses, ids, self.tokenizer)
                for example, losses, ids in zip(batch.examples, evaluated.token_losses, best_ids, strict=True)
            ]
        return evaluated

    def score(self, batch: Batch, outputs: Tensor) -> None:
        """Count the target tokens that are predicted right, given those before them."""
        assert batch.labels is not None
        labels = batch.labels.cpu()
        self.eval_metrics["acc"].update((outputs == labels).sum(), (labels != IGNORE).sum())

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Record]:
        """Return the spans, each after its sentinel."""
        records = super().predict(batch, outputs)
        handler = self.handler
        for example, record in zip(batch.examples, records, strict=False):
            record.update(spelled_chunk(example, handler))
        return records
