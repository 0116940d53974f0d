"""Question answering, closed-book or on a passage."""

from typing import Any

from lit_models.defaults.text_to_text import AnswerDefaults
from lit_models.handlers.text import AnswerHandler
from lit_models.metrics.answers import AnswerScorer
from lit_models.seq2seq import Seq2SeqModule
from lit_models.task import Task


class T5QnA(Seq2SeqModule):
    """Writes the answer to a question, from a passage in its input or from memory (closed-book).

    The scores are exact match, F1 and strict match. If a question has several right answers, the best match counts.
    """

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
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too.
            **kwargs: The options of `Seq2SeqModule`.
        """
        super().__init__(pretrained, **kwargs)

    def example_scorer(self) -> AnswerScorer:
        return AnswerScorer()
