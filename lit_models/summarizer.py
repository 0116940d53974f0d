"""Summarization."""

from typing import Any

from torch import Tensor

from datamodules.batch import Batch
from lit_models.handlers.text import SummaryHandler
from lit_models.metrics import Ratio
from lit_models.metrics.rouge import NAMES, RougeScorer, rouge_scores
from lit_models.seq2seq import Seq2SeqModule
from lit_models.task import Prediction, Task


class Summarizer(Seq2SeqModule):
    """Any encoder-decoder, scored by the mean ROUGE of its summaries."""

    spec = Task("summarization", "Summarization", dict.fromkeys(NAMES, "max"), ("text",), SummaryHandler)

    def __init__(self, pretrained: str = "google-t5/t5-small", **kwargs: Any) -> None:
        """Trains an encoder-decoder to summarise.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            **kwargs: The options of `Seq2SeqModule`.
        """
        super().__init__(pretrained, **kwargs)
        self.eval_metrics.update({name: Ratio() for name in NAMES})

    def score(self, batch: Batch, outputs: Tensor) -> list[Prediction]:
        predictions = self.predict(batch)
        for example, each in zip(batch.examples, predictions, strict=False):
            for name, score in rouge_scores(each["prediction"], example.references).items():
                self.eval_metrics[name].update(score, 1)
        return predictions

    def example_scorer(self) -> RougeScorer:
        return RougeScorer()

    def closeness(self, record: Prediction) -> float:
        """Its ROUGE-L."""
        return rouge_scores(record["prediction"], record.get("targets") or [record["target"]])["rouge_l"]
