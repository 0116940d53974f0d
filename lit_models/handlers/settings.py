"""A model folder's `lit_text.json`: what it takes, beside the `transformers` files, to answer as `predict` does."""

from typing import Any, TypedDict

from datamodules.encoding.windows import Windowing

SETTINGS_FILE = "lit_text.json"

PLAIN_FORMAT = 1
"""The format of a folder that `transformers` loads."""
ENGINE_FORMAT = 2
"""The format of an engine's folder, and the latest one."""


class Centring(TypedDict):
    """What a regressor's folder needs where its targets' mean is so large that fp32 would lose their differences.

    Attributes:
        mean: The mean of the training targets. It is added to the model's output in double precision.
        std: Their standard deviation.
        bias_name: The name of the last layer's bias, which in the saved weights includes the mean.
        bias: Its values without the mean.
    """

    mean: float
    std: float
    bias_name: str
    bias: list[float]


class ServingSettings(TypedDict, total=False):
    """The content of the file. A task of a user's own may add keys.

    Attributes:
        format: The version of the folder's format.
        task: The name of the task.
        handler: The name of the handler's class. Without it, the task decides.
        prefix: The words before each input.
        input_template: The template that builds an input from fields.
        columns: The name that the column of each role, such as "input", had in the training data.
        pairs: Whether the model takes pairs of texts.
        pair_fields: The names under which a caller may give the two texts, beside "text" and "text_pair".
        max_input_length: The most tokens that the model reads at once.
        max_target_length: The most tokens of a target in training.
        special_as_text: The special tokens that are ordinary text where an input spells them.
        windowing: How a longer input is cut into windows. Without this field, a longer input is truncated.
        word_splitting: How a tagger splits a text into words, if that is not the usual way.
        target_lang: The language that a translator writes.
        markup_ids: The special tokens that are left out of a generated text.
        seed: The seed for sampling.
        temperature: A classifier's logits are divided by this.
        temperature_in_head: The temperature that the head's weights have been divided by already.
        top_k: How many probabilities a classifier's record has.
        threshold: The probability from which a multi-label classifier gives a label.
        max_answer_length: The most tokens of an answer that is marked in a passage.
        allow_no_answer: Whether an extractive model may give no answer.
        digits: The significant digits of a regressor's predictions, where seven are too few.
        centring: How such a regressor's folder keeps those digits.
        parts: For a mixture, what each part has in the place of these settings.
        part: Within `parts`, the part's own name.
        generation: Within `parts`, the fields of the model's generation config that the part changes.
        engine: In an engine's folder, what the export has noted about the engine.
        check: In an engine's folder, how its scores compare with the original's.
    """

    format: int
    task: str
    handler: str
    prefix: str
    input_template: str
    columns: dict[str, str]
    pairs: bool
    pair_fields: list[str]
    max_input_length: int
    max_target_length: int
    special_as_text: list[int]
    windowing: Windowing | None
    word_splitting: dict[str, Any]
    target_lang: str
    markup_ids: list[int]
    seed: int
    temperature: float
    temperature_in_head: float
    top_k: int | None
    threshold: float
    max_answer_length: int
    allow_no_answer: bool
    digits: int
    centring: Centring
    parts: dict[str, dict[str, Any]]
    part: str
    generation: dict[str, Any]
    engine: dict[str, Any]
    check: dict[str, Any] | None
