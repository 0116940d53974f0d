"""Data for question answering, closed-book or on a passage."""

from dataclasses import replace

from datamodules.labels.text import AnswerLabels
from datamodules.sources.roles import Role
from datamodules.text_to_text import TextToTextDataModule


class QnADataModule(TextToTextDataModule):
    """Reads questions, each with its answer or a list of answers that are all right.

    A question may come with a passage, in a column such as `context`. It takes the options of `TextToTextDataModule`.
    """

    labels = AnswerLabels()
    input_names = ("question", "questions", "qtext", "question_text", "query")
    target_names = ("answer", "answers", "answers.text", "answer.value", "answer_text")

    def roles(self, split: str) -> list[Role]:
        """Return the question and the answer. A column of titles, as SQuAD has, is not taken for the question."""
        question, answer = super().roles(split)
        return [replace(question, foreign=("title",), second_text="passage"), replace(answer, unanswerable=True)]
