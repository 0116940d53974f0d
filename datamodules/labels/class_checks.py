"""Class names: their order, the spellings that would split one class in two, and labels that are no classes."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal

from datamodules.errors import DataError

_NO_LABEL = {"-1", "-1.0", "-100", "-", "?", "na", "n/a", "nan", "null", "none", "unlabeled", "unlabelled"}
_TAG = re.compile(r"O|[BIESLU]-\S+")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*(e-?\d+)?")
_MOST_RATINGS = 20
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")


def clean_label(label: str) -> str:
    """Without the spaces around it, and with accents in one of Unicode's two equal encodings."""
    return unicodedata.normalize("NFC", label.strip())


def _meaning(label: str) -> Decimal | str:
    if _NUMBER.fullmatch(label):
        return Decimal(label)
    return " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())


def class_order(places: Mapping[str, str], declared: Sequence[str]) -> list[str]:
    """The names by id, from where each label first stands, and the list that a data set may have `declared`."""
    seen: dict[Decimal | str, str] = {}
    for label, place in places.items():
        if (twin := seen.setdefault(_meaning(label), label)) != label and label not in declared:
            raise DataError(
                f"{place}: the label {label!r} looks like {twin!r} ({places[twin]}). Spell them alike, "
                "or list every class in --model.label_names if they do differ."
            )
    if declared and set(places) <= set(declared):
        return list(declared)
    if not places:
        raise DataError("No training row has a label. Check --data.target_column.")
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
            advice = f"Use one of the model's classes ({listed}), or add it to the training data."
            if twins:
                advice = f"Spell it {twins[0]!r}."
            elif label.isdecimal() and not any(map(str.isdecimal, names)) and names[0] != "LABEL_0":
                advice = f"If numbers stand for the model's classes ({listed}), give those as --model.label_names."
            elif names[0] == "LABEL_0":
                advice = f"Give --model.label_names the names of the model's classes ({listed}), in that order."
            raise DataError(f"{place}: the label {label!r} was not seen in training. {advice}")


def _combinations(counts: Mapping[str, int]) -> list[str]:
    """The labels that are lists of others, such as `1,2` beside `1` and `2`."""
    parts = {label: [part.strip(" '\"") for part in re.split(r"[,;|]", label.strip("[]"))] for label in counts}
    single = {each[0] for each in parts.values() if len(each) == 1}
    joined = [label for label, each in parts.items() if len(each) > 1]
    found = [label for label in joined if single.issuperset(parts[label])]
    return found if len(found) > 0.7 * len(joined) else []


def require_classes(counts: Mapping[str, int], places: Mapping[str, str]) -> None:
    """Refuse labels that cannot be classes: sentences, or measurements."""
    rows, first = sum(counts.values()), next(iter(counts))
    sentences = sum(len(label.split()) > 3 for label in counts)
    own_way = "If they are classes, list them in --model.label_names."
    if rows >= 10 and len(counts) > 0.8 * rows and sentences > len(counts) / 2:
        raise DataError(
            f"{places[first]}: the labels are sentences, such as {first[:60]!r}: {len(counts):,} in {rows:,} rows. "
            f"For pairs, give --data.pair_column and --data.target_column; to write text, use --config qna. {own_way}"
        )
    fractions = [label for label in counts if _FRACTION.fullmatch(label)]
    if len(fractions) > max(_MOST_RATINGS, len(counts) / 2) and not _combinations(counts):
        raise DataError(
            f"{places[fractions[0]]}: the labels are {len(counts):,} different numbers, such as {fractions[0]}. "
            f"That looks like a score to predict, which is for --config regression. {own_way}"
        )


def class_warnings(counts: Mapping[str, int], places: Mapping[str, str]) -> list[str]:
    """What makes these labels doubtful as classes."""
    rows, found = sum(counts.values()), []
    fractions = [label for label in counts if _FRACTION.fullmatch(label)]
    if combinations := _combinations(counts):
        found.append(
            f"{places[combinations[0]]}: {combinations[0]!r} looks like several labels in one cell, which is for "
            f"--config multi-label. Each of the {len(combinations):,} combinations is a class of its own here."
        )
    elif len(counts) > 1 and "O" in counts and all(map(_TAG.fullmatch, counts)):
        found.append(
            f"{places['O']}: the labels look like a tag for each word, which is for --config tagging. "
            "Each word is an example of its own here, without its sentence."
        )
    elif len(fractions) > 5 and len(fractions) >= len(counts) / 2:
        found.append(
            f"{places[fractions[0]]}: labels such as {fractions[0]} look like a score, for --config regression. "
            "As classes they have no order."
        )
    elif rows >= 10 and len(counts) > 0.8 * rows:
        found.append(f"train has {len(counts):,} classes in {rows:,} rows. Check --data.target_column.")
    for label in (label for label in counts if label.casefold() in _NO_LABEL and len(counts) > 2):
        if counts[label] < (rows - counts[label]) / (len(counts) - 1) / 3:
            found.append(
                f"{places[label]}: {label!r} is the label of {counts[label]:,} of {rows:,} rows, and is taken as a "
                "class. If it means that a row has no label, remove those rows."
            )
    return found
