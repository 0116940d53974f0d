"""The kinds of window: how each cuts a long input, and what is trained on.

Checkpoints, model folders and the cache's key hold only a kind's name. `WINDOW_KINDS` says what each name stands for.
"""

from typing import ClassVar

from datamodules.encoding.sentences import by_sentences
from datamodules.encoding.sliding import Slid, parts_of, slide
from datamodules.encoding.template import Filled
from datamodules.encoding.text import TextEncoder
from datamodules.encoding.windows import Windowing


class WindowKind:
    """One way to read an input that is longer than the model's limit. By default the windows overlap."""

    trains_on_all_windows: ClassVar[bool] = False
    """Whether a training example has all windows of its row, whose outputs the model joins."""
    trains_on_one_window: ClassVar[bool] = False
    """Whether a training example has only the first window. A row whose target does not fit that one is left out."""
    puts_answer_first: ClassVar[bool] = False
    """Whether the window that holds the row's target becomes the first."""
    needs_whole_pairs: ClassVar[bool] = False
    """Whether a row is trained on only if neither its input nor its target is cut."""
    trains_on_beginning: ClassVar[bool] = False
    """Whether training sees only the beginning of a long input, while predictions read all of it."""
    untrained_reason: ClassVar[str] = ""
    """Why long rows are left out of training, and the way out. It follows the word "They" in a message."""
    truncation_advice: ClassVar[str] = ""
    """A sentence on how to have an input read in windows, for the inputs that are still truncated."""

    def can_cut(self, text: str) -> bool:
        """Return whether windows of a text would make sense. A conversation loses its oldest turns instead."""
        return not isinstance(text, Filled) or all(part.kind != "history" for part in text.parts)

    def cut(self, encoder: TextEncoder, text: str, pair: str | None, prefix: str) -> Slid | None:
        """Return the windows of a long input, or None if its prefix and its template leave no room for any."""
        sides = [parts_of(text, prefix)]
        if pair is not None:
            sides.append(parts_of(pair, prefix=""))
        return slide(encoder, sides)


class Truncation(WindowKind):
    """Makes no windows: the model reads as much of an input as fits."""

    untrained_reason = "have their answer where the passage is truncated. Give --data.long_inputs windows"

    def can_cut(self, text: str) -> bool:
        return False


class Overlapping(WindowKind):
    """Cuts any input into windows that overlap, and gives one label to all of them together."""

    trains_on_all_windows = True


class AnswerPassage(WindowKind):
    """Cuts the passage of a question into windows that overlap. Each has the question, and one has the answer."""

    trains_on_one_window = True
    puts_answer_first = True
    untrained_reason = (
        "have a long passage in which no window holds the answer. If your answers are not quotes from the passage, "
        "give --data.long_inputs truncate, or raise --data.max_input_length"
    )
    truncation_advice = "A passage is read in windows if it has its own field in --data.input_template"

    def can_cut(self, text: str) -> bool:
        # In a plain text the question could be anywhere, and most windows would lack it.
        if not isinstance(text, Filled) or not super().can_cut(text):
            return False
        filled_parts = [part for part in text.parts if part.kind != "words"]
        return max(filled_parts, key=lambda part: len(part.text)).kind == "field"


class Sentences(WindowKind):
    """Cuts an input into sentences, each of which is translated alone."""

    trains_on_one_window = True
    needs_whole_pairs = True
    untrained_reason = (
        "are longer than --data.max_input_length or .max_target_length, and their two sides would not match if they "
        "were cut. Give such pairs sentence by sentence, or raise those limits"
    )

    def cut(self, encoder: TextEncoder, text: str, pair: str | None, prefix: str) -> Slid | None:
        return by_sentences(encoder, parts_of(text, prefix))


class Summaries(WindowKind):
    """Cuts a plain text into windows that overlap. Their summaries are then summarised together."""

    trains_on_one_window = True
    trains_on_beginning = True

    def can_cut(self, text: str) -> bool:
        return not isinstance(text, Filled)  # The summaries of its parts would lack the template's other fields.


class AnswerSpans(WindowKind):
    """Marks an answer in the overlapping windows of a passage.

    `questions.py` cuts these windows, and the task chooses which of them to train on.
    """

    untrained_reason = (
        "have an answer that is longer than a window, or that has no token. Raise --data.max_input_length"
    )


WINDOW_KINDS: dict[Windowing | None, WindowKind] = {
    None: Truncation(),
    "overlapping": Overlapping(),
    "passage": AnswerPassage(),
    "sentences": Sentences(),
    "summaries": Summaries(),
    "spans": AnswerSpans(),
}
