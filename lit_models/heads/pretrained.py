"""Compares a run's labels with those of a pretrained head: which outputs are kept, and what the user is told.

`pretrained` is the names of that head's outputs, `names` is this run's, and `base` is the name of the model.
"""

from collections.abc import Sequence

from lit_models.heads.class_weights import first_few
from lit_models.loading.backbone import Backbone

_MAX_LISTED = 6


def has_head(backbone: Backbone, *class_suffixes: str) -> bool:
    """Return whether the pretrained weights were saved by a `transformers` class whose name has one of these ends."""
    if backbone.from_scratch:
        return False
    return any(name.endswith(class_suffixes) for name in backbone.config.architectures or ())


def covers(pretrained: Sequence[str], names: Sequence[str]) -> bool:
    """Return whether a head has an output for every label. One without names does if it has as many outputs."""
    if set(names) <= set(pretrained):
        return True
    is_unnamed = pretrained[0] == "LABEL_0"
    return is_unnamed and len(names) == len(pretrained)


def shared_ids(pretrained: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """Map the id of each label that the pretrained head has too to its id there."""
    pretrained_ids = {name: index for index, name in enumerate(pretrained)}
    return {index: pretrained_ids[name] for index, name in enumerate(names) if name in pretrained_ids}


def changed_labels_warnings(base: str, pretrained: Sequence[str], names: Sequence[str]) -> list[str]:
    """Say which labels a head gains and loses beside those that it keeps. Another order needs no word."""
    gained = sorted(set(names) - set(pretrained))
    lost = sorted(set(pretrained) - set(names))
    if not gained and not lost:
        return []
    message = f"The head keeps the weights of the {len(names) - len(gained):,} label(s) that {base} knows."
    if gained:
        message += f" New: {first_few(gained, _MAX_LISTED)}."
    if lost:
        message += f" Left out, since this run lacks them: {first_few(lost, _MAX_LISTED)}."
    return [message]


def renamed_labels_warnings(pretrained: Sequence[str], names: Sequence[str]) -> list[str]:
    """Say which label each output of a head without names is taken for, unless the labels are the ids themselves."""
    if list(names) == [str(index) for index in range(len(names))]:
        return []
    return [
        f"The model's head is kept, with {first_few(pretrained, _MAX_LISTED)} taken for "
        f"{first_few(names, _MAX_LISTED)}. --model.label_names sets the order."
    ]


def new_head_warning(base: str, pretrained: Sequence[str], names: Sequence[str]) -> str:
    """Say that a head is replaced, since it has none of this run's labels."""
    message = (
        f"The head is new: {base} has the classes {first_few(pretrained, _MAX_LISTED)}, "
        f"and this run has {first_few(names, _MAX_LISTED)}."
    )
    if sorted(map(str.casefold, pretrained)) == sorted(map(str.casefold, names)):
        message += " To keep it, give the labels as the model has them."
    return message
