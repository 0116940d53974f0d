"""Defines the examples and the packed batches that a data module hands to a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, get_args

import numpy as np
import torch
from torch import Tensor

from datamodules.encoding.template import Filled
from datamodules.encoding.windows import Windowing

IGNORE = -100
"""The label of padding and filler, which takes no part in losses or metrics."""
NO_ANSWER = (0, 0)
"""The label of a window that does not hold its question's answer. As in BERT, it points at the first token."""

_PINNING_DEVICES = ("cuda",)
# Apple's GPU can read a temporary after it is freed, and the host a result before it has arrived.
_BLOCKING_DEVICES = ("mps", "cpu")


@dataclass(frozen=True)
class Needs:
    """What a data module has to know about a module, to make batches for it.

    Attributes:
        unpacked_type: The type of the model, if that type cannot run packed.
        max_positions: The longest sequence that the model takes.
        hidden_size: The model's width, which decides how wide a row is worth making.
        static_training: Whether the training compiles each shape.
        ordered_validation: Whether only the first batch of a validation is shown, which must then not be sorted.
        extra_token_ids: The special tokens that the user has added.
        input_format: The format that the module has been given or has from a checkpoint, if any.
        base_format: The format that the pretrained model was trained with, if lit-text wrote that model.
        task: The name of the module's task.
        generated_rows: Returns how many inputs of up to some length it can generate for at once, if it generates.
        windowings: The kinds of windows whose outputs it can join.
        tests_unknown_labels: Whether its test can count a label that it has no output for as wrong.
    """

    unpacked_type: str | None = None
    max_positions: int = 2**31
    hidden_size: int = 512
    static_training: bool = False
    ordered_validation: bool = False
    extra_token_ids: frozenset[int] = frozenset()
    input_format: dict[str, Any] = field(default_factory=dict)
    base_format: dict[str, Any] = field(default_factory=dict)
    task: str = ""
    generated_rows: Callable[[int], int] | None = None
    windowings: tuple[Windowing, ...] = get_args(Windowing)
    tests_unknown_labels: bool = False


class Unigram(NamedTuple):
    """A baseline that knows only how common each token of a corpus is.

    Attributes:
        losses: Its loss for each token id.
        commonest: The id that it would always predict.
    """

    losses: np.ndarray
    commonest: int


@dataclass
class Example:
    """Holds one tokenised example, with the text that it came from.

    What the model should give for it is in one of `target_ids`, `label` and `token_labels`, depending on the task.

    Attributes:
        input_ids: The tokens of the input, with the special tokens. For a long text, they are those of its first
            window.
        target_ids: The tokens that a decoder should write.
        token_types: For a pair of texts, the side that each token of the input belongs to.
        label: The label of the whole example, such as the id of a class or a number.
        text: The input as text, without the prefix.
        pair: The second text of a pair.
        references: The right answers as text, to score against. The model is trained on the first.
        token_labels: A label for each token of the input, with `IGNORE` for a token that has none.
        label_share: About what share of its tokens have a label. A static batch's `labelled` is sized by it.
        first_tokens: The position of the first token of each word that is tagged in these `input_ids`.
        word_spans: Where each word of the text begins and ends, as `[words, 2]`.
        token_spans: For a question on a passage, the characters of the passage at which each token begins and ends.
        overflow: The further windows of a text that is too long for the model to read at once.
        gap: For a window that is a sentence, the text between it and the sentence before.
        truncated: Whether some of its text is in no window.
        place: The file and the line of a row that is scored or predicted for.
        kept: The row's cells in the columns that `keep_columns` names.
        group: The hash of the group of a row that is scored, or 0 if it has none.
        seen: Whether the input of a row that is scored, or its group, is also in the training data.
        part: The name of the part of a mixture that it is from.
        corpus: The number of the source that a chunk of pretraining text is from, counted from 0.
        unigram: For a chunk that is scored, the unigram baseline of its source.
        filled: If a template has built the input of a row that is scored or predicted for, that input with its fields.
    """

    input_ids: np.ndarray
    target_ids: np.ndarray | None = None
    token_types: np.ndarray | None = None
    label: Any = None
    text: str = ""
    pair: str | None = None
    references: list[str] = field(default_factory=list)
    token_labels: np.ndarray | None = None
    label_share: float = 1.0
    first_tokens: np.ndarray | None = None
    word_spans: np.ndarray | None = None
    token_spans: Any = None
    overflow: Sequence["Example"] = ()
    gap: str = ""
    truncated: bool = False
    place: str = ""
    kept: dict[str, Any] | None = None
    group: int = 0
    seen: bool = False
    part: str = ""
    corpus: int = 0
    unigram: Unigram | None = None
    filled: Filled | None = None

    @property
    def windows(self) -> tuple["Example", ...]:
        """The example itself, which is its first window, and then its further ones."""
        return (self, *self.overflow)

    def as_text(self) -> dict[str, Any]:
        """Return the fields with which its record begins: its kept columns, its part, its input and its target."""
        part = {"part": self.part} if self.part else {}
        return (self.kept or {}) | part | text_fields(self.text, self.pair, self.references)


def text_fields(text: Any, pair: str | None, targets: Sequence[str]) -> dict[str, Any]:
    """Return the "input" of a record, its "pair" and "target" where known, and its "targets" if there are several."""
    fields = {"input": text}
    if pair is not None:
        fields["pair"] = pair
    if targets:
        fields["target"] = targets[0]
    if len(targets) > 1:
        fields["targets"] = list(targets)
    return fields


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host tensor to a device, without waiting for the work that is queued there."""
    if device.type in _PINNING_DEVICES and tensor.device.type == "cpu":
        tensor = tensor.pin_memory()  # Not in a worker: a thread has no current GPU, and would open the first.
    return tensor.to(device, non_blocking=device.type not in _BLOCKING_DEVICES)


def _moved(holder: Any, device: torch.device, non_blocking: bool) -> Any:
    """Return a copy of a `Batch` or of `Rows` whose tensors are on `device`."""
    device = torch.device(device)
    rows = holder.inputs if isinstance(holder, Batch) else holder
    if rows.ids.device == device:
        return holder
    moved: dict[str, Any] = {}
    for name, value in vars(holder).items():
        if isinstance(value, Tensor):
            moved[name] = send(value, device) if non_blocking else value.to(device)
        elif isinstance(value, Rows):
            moved[name] = value.to(device, non_blocking)
        elif name == "overflow":
            moved[name] = [batch.to(device, non_blocking) for batch in value]
    return replace(holder, **moved)


@dataclass
class Rows:
    """Sequences laid end to end in rows of one width.

    Attributes:
        ids: Token ids, `[rows, width]`.
        segments: Which sequence a slot belongs to, from 1. Padding is 0.
        positions: A slot's position within its own sequence, from 0.
        starts: Where each sequence begins in the flattened rows, `[sequences]`.
        lengths: The length of each sequence.
        longest: At least the largest of `lengths`, kept on the host so that shapes need no device read.
    """

    ids: Tensor
    segments: Tensor
    positions: Tensor
    starts: Tensor
    lengths: Tensor
    longest: int

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        return _moved(self, device, non_blocking)

    def unpack(self, values: Tensor, fill: int = 0, pad_left: bool = False) -> tuple[Tensor, Tensor]:
        """Turn `[rows, width, ...]` into `[sequences, longest, ...]` and its attention mask."""
        offsets = torch.arange(self.longest, device=values.device).expand(len(self.starts), -1)
        if pad_left:
            offsets = offsets - (self.longest - self.lengths[:, None])
        real = (offsets >= 0) & (offsets < self.lengths[:, None])
        slots = torch.where(real, self.starts[:, None] + offsets, 0)
        picked = values.flatten(0, 1).index_select(0, slots.flatten()).unflatten(0, slots.shape)
        trailing_axes = [1] * (values.dim() - 2)
        padding = ~real.view(*real.shape, *trailing_axes)
        return picked.masked_fill(padding, fill), real.long()


@dataclass
class Batch:
    """Holds the examples that one device takes in one forward pass, packed into rows.

    Attributes:
        inputs: What the encoder reads.
        targets: What the decoder should write. Segment n belongs to the inputs' segment n.
        token_types: For sentence pairs, the side that each token belongs to. They are laid out like `inputs`.
        labels: What the model should predict. There is one for each token of the targets or of the inputs, or one for
            each example. Padding is -100, or NaN if the labels are floats.
        step_targets: The number of labels in the whole step, on all devices, which the loss is divided by. With class
            weights, it is the sum of the labels' weights.
        packed: False if each row holds one example, for models that cannot keep examples apart.
        static: Whether its shape is one of a few, so that the model should make no others.
        examples: The `Example` objects in the batch, in the order of their segments. The list is empty for a filler
            batch, which a device gets if a step has no example left for it.
        indices: Where each example stands in its step (training) or in its split (evaluation).
        step_indices: The indices of the whole step, on all devices.
        seed: Seeds dropout for this batch, so that no random state has to be saved.
        tokens: Real tokens, inputs and targets together.
        slots: The size of the rows, padding included.
        planned: False for a batch of a user's own loader, which knows nothing of its step or of a seed.
        labelled: Where the examples have `token_labels`, the flattened slots that have a label, example by
            example. A static batch fills it up with a slot that has none.
        overflow: In an evaluation, the further windows of its examples, in their order.
        owners: In training, all windows are in `inputs`. If an example has several, this has each one's example.
        step_tokens: The real tokens of the whole step, on all devices, if a plan has counted them.
    """

    inputs: Rows
    targets: Rows | None
    token_types: Tensor | None
    labels: Tensor | None
    step_targets: float
    packed: bool
    static: bool
    examples: list[Example]
    indices: list[int]
    step_indices: list[int]
    seed: int
    tokens: int
    slots: int
    planned: bool = True
    labelled: Tensor | None = None
    overflow: Sequence["Batch"] = ()
    step_tokens: int | None = None
    owners: Tensor | None = None

    def to(self, device: torch.device, non_blocking: bool = True) -> Self:
        """Move the tensors to `device`. The examples stay on the host. Lightning calls this with no more arguments."""
        return _moved(self, device, non_blocking)
