"""The record of one example: a line of `predictions.jsonl`."""

from typing import Any, NotRequired, TypedDict


class Entity(TypedDict):
    """A run of words that a tagger has found. `start` and `end` are character offsets in the input.

    A predicted entity has a `probability`, which is the lowest of those of its words' tags.
    """

    text: str
    label: str
    start: int
    end: int
    probability: NotRequired[float]


class Evidence(TypedDict):
    """A word that has decided a prediction.

    Attributes:
        text: The word.
        start: The character of the user's own text at which it begins.
        end: The character after it.
        weight: For a class or a label, how far its log odds fall without the word. For a number, what the word adds to
            it.
        field: Which text it is in, if the input has several: "text" or "text_pair", or a field of the template.
        label: Which label of a set it speaks for.
    """

    text: str
    start: int
    end: int
    weight: float
    field: NotRequired[str]
    label: NotRequired[str]


class Record(TypedDict, total=False):
    """What is known of one example. It also has the columns of `keep_columns`, and any key that a task adds.

    Attributes:
        index: The example's position in its split. Only `trainer.predict` gives it, and a file does not have it.
        part: The part of a mixture that it is from.
        input: Its text.
        pair: Its second text.
        target: The right answer, where it is known.
        targets: All the right answers, where there are several.
        prediction: The model's answer, in the form of `target`.
        probability: The probability of a predicted class, or of an answer that is marked in a passage.
        probabilities: The probabilities by label, or of each predicted token.
        confidence: The probability of a generated text.
        evidence: The words that decided the prediction, the weightiest first, if they were asked for.
        truncated: True if some of the input was not read. Otherwise it is absent.
        unfinished: True if a generated text was stopped by the limit of new tokens. Otherwise it is absent.
        words: The words that a tagger has tagged.
        entities: The entities that the predicted tags make.
        target_entities: The entities that the right tags make.
        start: The character of the passage, which is `pair`, at which an answer begins. It is null if there is no
            answer.
        end: The character after that answer.
        target_start: The same for the right answer, if a window holds it.
        target_end: The character after the right answer.
    """

    index: int
    part: str
    input: str
    pair: str
    target: Any
    targets: list[str]
    prediction: Any
    probability: float
    probabilities: Any
    confidence: float
    evidence: list[Evidence]
    truncated: bool
    unfinished: bool
    words: list[str]
    entities: list[Entity]
    target_entities: list[Entity]
    start: int | None
    end: int | None
    target_start: int
    target_end: int
