"""Closed-book question answering."""

from typing import Any

from torch import Tensor

from datamodules.batch import Batch
from lit_models.handlers.text import AnswerHandler
from lit_models.metrics import Ratio, answer_scores
from lit_models.metrics.answers import strict_match
from lit_models.seq2seq import Seq2SeqModule
from lit_models.task import Prediction, Task


class T5QnA(Seq2SeqModule):
    """A T5 that answers from its weights alone. A generated answer is scored against every right one."""

    spec = Task(
        "qna",
        "Closed-book question answering",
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
        self.eval_metrics.update({"exact_match": Ratio(), "f1": Ratio(), "strict_match": Ratio()})

    def score(self, batch: Batch, outputs: Tensor) -> list[Prediction]:
        """Generate, and count SQuAD's exact match and F1, and the strict match."""
        predictions = self.predict(batch)
        scores = [
            answer_scores(each["prediction"], example.references)
            for example, each in zip(batch.examples, predictions, strict=False)
        ]
        self.eval_metrics["exact_match"].update(sum(exact for exact, _ in scores), len(scores))
        self.eval_metrics["f1"].update(sum(overlap for _, overlap in scores), len(scores))
        pairs = zip(batch.examples, predictions, strict=False)
        strict = sum(strict_match(each["prediction"], example.references) for example, each in pairs)
        self.eval_metrics["strict_match"].update(strict, len(scores))
        return predictions
