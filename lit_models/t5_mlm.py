"""T5's span-corruption pretraining."""

import logging
import re
from typing import Any

from torch import Tensor

from datamodules.batch import IGNORE, Batch
from lit_models.errors import ModelError
from lit_models.handlers.text import SpanHandler
from lit_models.metrics import Ratio
from lit_models.metrics.specialization import require_measurable
from lit_models.seq2seq import Seq2SeqModule
from lit_models.task import Prediction, Task

log = logging.getLogger(__name__)


class T5MLM(Seq2SeqModule):
    """Fills in masked spans, and logs how specialised the encoder's attention heads are."""

    spec = Task("mlm", "Span filling", {"loss": "min", "acc": "max"}, handler=SpanHandler, measures_heads=True)
    free_options = ("specialization_examples",)
    validates_first = True
    samples_every_batch = False  # Its scores need no generation, which would take far longer than they do.

    def __init__(self, pretrained: str = "google-t5/t5-small", specialization_examples: int = 4, **kwargs: Any) -> None:
        """Pretrains a T5 on span corruption.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            specialization_examples: The specialization metric is the mean over this many examples
                of each logged step and each validation, over all devices. 0 turns it off.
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
                require_measurable(self.config)
            except ModelError as error:
                log.warning("%s It is not logged.", error)
            else:
                self.watch_heads(self.specialization_examples)

    def score(self, batch: Batch, outputs: Tensor) -> None:
        """Count the target tokens that are predicted right, given those before them."""
        assert batch.labels is not None
        labels = batch.labels.cpu()
        self.eval_metrics["acc"].update((outputs == labels).sum(), (labels != IGNORE).sum())

    def closeness(self, record: Prediction) -> float:
        """The overlap of the words. Sentinels are easy to get right, and do not count."""
        words = {name: re.sub(r"<extra_id_\d+>", " ", record[name]) for name in ("prediction", "target")}
        return super().closeness(words) if words["target"].strip() else 0.0

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Prediction]:
        """The spans, each after its sentinel. A chunk has no text of its own, so it is decoded too."""
        decode = SpanHandler(None, self.tokenizer, {}).decode  # It passes over a start token.
        rows, confidences = self._generate_with_confidence(batch)
        predictions = [{"prediction": decode(ids)} | each for ids, each in zip(rows.tolist(), confidences, strict=True)]
        for example, prediction in zip(batch.examples, predictions, strict=False):
            if example.target_ids is not None:
                prediction.update(input=decode([0, *example.input_ids]), target=decode([0, *example.target_ids]))
        return predictions
