"""`--model.class_weights`: checked, and turned into a weight for each output of the head."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from lit_models.errors import ModelError

ClassWeights = Literal["balanced"] | dict[Any, float] | None


def require_valid(option: ClassWeights) -> None:
    """Refuse what is neither `balanced` nor positive weights."""
    if option is None or option == "balanced":
        return
    if not isinstance(option, Mapping) or not all(0 < each < math.inf for each in option.values()):
        raise ModelError(f"--model.class_weights takes balanced, or a positive weight by label; not {option!r}.")


def by_name(option: Mapping[Any, float], names: Sequence[str]) -> list[float]:
    """A label that is not named has the weight 1."""
    # YAML reads a label such as 1 or true as a number or a truth value.
    given = {str(name).lower() if isinstance(name, bool) else str(name): weight for name, weight in option.items()}
    if unknown := sorted(given.keys() - set(names)):
        known = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
        raise ModelError(f"--model.class_weights names {unknown[0]!r}, which is none of the labels: {known}.")
    return [float(given.get(name, 1)) for name in names]


def balanced(counts: Sequence[int]) -> list[float]:
    """Each class then counts alike, as with scikit-learn's weights of that name."""
    present = sum(map(bool, counts))
    return [sum(counts) / (present * count) if count else 1.0 for count in counts]


def balanced_positives(counts: Sequence[int], rows: int) -> list[float]:
    """The rows that have a label then count as much as those that lack it."""
    return [(rows - count) / count if 0 < count < rows else 1.0 for count in counts]
