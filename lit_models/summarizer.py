"""Summarization."""

from typing import Any

from lit_models.defaults.text_to_text import TextToTextDefaults
from lit_models.handlers.text import SummaryHandler
from lit_models.metrics.rouge import RougeScorer
from lit_models.seq2seq import Seq2SeqModule
from lit_models.task import Task


class Summarizer(Seq2SeqModule):
    """Summarises texts with any encoder-decoder. It is scored by ROUGE-L, ROUGE-1 and ROUGE-2."""

    spec = Task(
        "summarization",
        "Summarization",
        scores={"rouge_l": "max", "rouge1": "max", "rouge2": "max"},
        label_kinds=("text",),
        handler=SummaryHandler,
        defaults=TextToTextDefaults(),
    )

    def __init__(self, pretrained: str = "google-t5/t5-small", **kwargs: Any) -> None:
        """Trains an encoder-decoder to summarise.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too.
            **kwargs: The options of `Seq2SeqModule`.
        """
        super().__init__(pretrained, **kwargs)

    def example_scorer(self) -> RougeScorer:
        return RougeScorer()
