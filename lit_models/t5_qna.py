"""Question answering, closed-book or on a passage."""

from typing import Any

from torch import Tensor

from datamodules.batch import Batch
from lit_models.handlers.text import AnswerHandler
from lit_models.metrics import Ratio
from lit_models.metrics.answers import AnswerScorer
from lit_models.seq2seq import Seq2SeqModule
from lit_models.task import Prediction, Task


class T5QnA(Seq2SeqModule):
    """A T5 that answers from its weights, or from its input. A generated answer is scored against every right one."""

    spec = Task(
        "qna",
        "Question answering",
        scores={"exact_match": "max", "f1": "max", "strict_match": "max"},
        label_kinds=("text",),
        handler=AnswerHandler,
    )

    def __init__(self, pretrained: str = "google-t5/t5-small", **kwargs: Any) -> None:
        """Trains an encoder-decoder to answer questions.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            **kwargs: The options of `Seq2SeqModule`.
        """
        super().__init__(pretrained, **kwargs)
        self.eval_metrics.update({name: Ratio() for name in T5QnA.spec.scores})

    def score(self, batch: Batch, outputs: Tensor) -> list[Prediction]:
        """Generate, and count SQuAD's exact match and F1, and the strict match."""
        predictions = self.predict(batch)
        for example, each in zip(batch.examples, predictions, strict=False):
            for name, score in zip(AnswerScorer.names, AnswerScorer().numbers(example.as_text() | each), strict=True):
                self.eval_metrics[name].update(score, 1)
        return predictions

    def example_scorer(self) -> AnswerScorer:
        return AnswerScorer()
