"""Data for closed-book question answering."""

from datamodules.text_to_text import TextToTextDataModule


class QnADataModule(TextToTextDataModule):
    """Rows of a question and its answer, or a list of answers that are all right."""

    input_names = ("question", "questions", "qtext", "question_text", "query")
    target_names = ("answer", "answers", "answers.text", "answer.value", "answer_text")
