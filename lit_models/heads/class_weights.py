"""Checks `--model.class_weights`, and turns it into a weight for each output of the head."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from lit_models.errors import ModelError

ClassWeights = Literal["balanced", "sqrt"] | dict[Any, float] | None

FROM_COUNTS = ("balanced", "sqrt")
"""The values of the option whose weights follow from how often each label occurs."""


def require_valid(option: ClassWeights) -> None:
    """Refuse what is neither one of `FROM_COUNTS` nor positive weights."""
    if option is None or option in FROM_COUNTS:
        return
    if not isinstance(option, Mapping) or not all(0 < weight < math.inf for weight in option.values()):
        raise ModelError(f"--model.class_weights takes balanced, sqrt, or a positive weight by label; not {option!r}.")


def first_few(names: Sequence[str], count: int) -> str:
    """List some names for a message, with an ellipsis if there are more than `count`."""
    shown = ", ".join(names[:count])
    return f"{shown}, ..." if len(names) > count else shown


def by_name(option: Mapping[Any, float], names: Sequence[str]) -> list[float]:
    """Return the weight of each label. One that the option does not name has the weight 1."""
    # YAML reads a label such as 1 or true as a number or a truth value.
    given = {str(name).lower() if isinstance(name, bool) else str(name): weight for name, weight in option.items()}
    unknown = sorted(given.keys() - set(names))
    if unknown:
        known = first_few(names, 8)
        raise ModelError(f"--model.class_weights names {unknown[0]!r}, which is none of the labels: {known}.")
    return [float(given.get(name, 1)) for name in names]


def balanced(counts: Sequence[int]) -> list[float]:
    """Return the weights with which every class counts alike, as scikit-learn's weights of that name do."""
    classes_with_rows = sum(count > 0 for count in counts)
    total = sum(counts)
    return [total / (classes_with_rows * count) if count else 1.0 for count in counts]


def balanced_positives(counts: Sequence[int], rows: int) -> list[float]:
    """Return the weights with which the rows that have a label count as much as those that lack it."""
    return [(rows - count) / count if 0 < count < rows else 1.0 for count in counts]
