"""Data for summarization."""

from dataclasses import replace
from typing import Any

from datamodules.contract import Model
from datamodules.encoding.special_tokens import sentinel_ids
from datamodules.labels.text import SummaryLabels
from datamodules.sources.roles import Role
from datamodules.text_to_text import TextToTextDataModule


class SummarizationDataModule(TextToTextDataModule):
    """Reads documents, each with one summary or several.

    A document may also be a list of its sentences.
    """

    labels = SummaryLabels()
    input_names = ("document", "article", "dialogue", "report", "body", "content", "article_text")
    target_names = ("summary", "summaries", "highlights", "tldr", "abstract", "abstract_text")

    def __init__(self, join_targets: bool | None = None, **kwargs: Any) -> None:
        """Set up the data. For a T5, the prefix is `"summarize: "` unless a `prefix` or an `input_template` is given.

        Args:
            join_targets: Whether a list in the target's column holds the sentences of one summary, which are then
                joined. If not, it holds several summaries. By default this is inferred from the columns, and data that
                could be read either way is an error.
            **kwargs: The options of `TextToTextDataModule`.
        """
        super().__init__(**kwargs)
        self.join_targets = join_targets

    def connect(self, model: Model, stage: str) -> None:
        if not self._has_prefix_or_template and sentinel_ids(model.tokenizer):
            self.prefix = "summarize: "
        super().connect(model, stage)

    def roles(self, split: str) -> list[Role]:
        """Return the document and the summary. A column of titles is not taken for the document."""
        document, summary = super().roles(split)
        if self.join_targets is not False:
            summary = replace(summary, lists="join" if self.join_targets else None)
        return [replace(document, foreign=("title",)), summary]
