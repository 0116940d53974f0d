"""Class names: their order, and the spellings that would split one class in two."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal

from datamodules.errors import DataError

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")


def clean_label(label: str) -> str:
    """Without the spaces around it, and with accents in one of Unicode's two equal encodings."""
    return unicodedata.normalize("NFC", label.strip())


def _meaning(label: str) -> Decimal | str:
    if _NUMBER.fullmatch(label):
        return Decimal(label)
    return " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())


def class_order(places: Mapping[str, str], declared: Sequence[str]) -> list[str]:
    """The class names in the order of their ids.

    Args:
        places: Each label in the training data, and where it first stands.
        declared: The data set's own list of classes, if it has one.
    """
    seen: dict[Decimal | str, str] = {}
    for label, place in places.items():
        if (twin := seen.setdefault(_meaning(label), label)) != label and label not in declared:
            raise DataError(
                f"{place}: the label {label!r} looks like {twin!r} ({places[twin]}). Spell them alike, "
                "or list every class in --model.label_names if they do differ."
            )
    if declared and set(places) <= set(declared):
        return list(declared)
    if len(places) < 2:
        ((label, place),) = places.items()
        raise DataError(
            f"{place}: every row has the label {label!r}, and a classifier needs two. Check --data.target_column."
        )
    return sorted(places, key=Decimal) if all(map(_NUMBER.fullmatch, places)) else sorted(places)


def require_known(places: Mapping[str, str], names: Sequence[str]) -> None:
    """Refuse a label that the model has no class for."""
    known = set(names)
    for label, place in places.items():
        if label not in known:
            twins = [name for name in names if _meaning(name) == _meaning(label)]
            listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
            advice = (
                f"Spell it {twins[0]!r}."
                if twins
                else f"Use one of the model's classes ({listed}), or add it to the training data."
            )
            raise DataError(f"{place}: the label {label!r} was not seen in training. {advice}")
