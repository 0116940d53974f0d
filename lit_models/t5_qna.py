"""Question answering, closed-book or on a passage."""

from typing import Any

from lit_models.defaults.text_to_text import AnswerDefaults
from lit_models.handlers.text import AnswerHandler
from lit_models.metrics.answers import AnswerScorer
from lit_models.seq2seq import Seq2SeqModule
from lit_models.task import Task


class T5QnA(Seq2SeqModule):
    """Answers from its weights, or from its input. A generated answer is scored against every right one."""

    spec = Task(
        "qna",
        "Question answering",
        scores={"exact_match": "max", "f1": "max", "strict_match": "max"},
        label_kinds=("text",),
        handler=AnswerHandler,
        defaults=AnswerDefaults(),
    )

    def __init__(self, pretrained: str = "google-t5/t5-small", **kwargs: Any) -> None:
        """Trains an encoder-decoder to answer questions.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            **kwargs: The options of `Seq2SeqModule`.
        """
        super().__init__(pretrained, **kwargs)

    def example_scorer(self) -> AnswerScorer:
        return AnswerScorer()
