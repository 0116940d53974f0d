"""Class names: their order, the spellings that would split one class in two, and labels that are no classes.

Throughout, `places` gives for each label the file and the line where it first stands, and `counts` its number of rows.
"""

import difflib
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal

from datamodules.errors import DataError, UnknownLabelError

_NO_LABEL = {"-100", "#n/a", "<na>", "unlabeled", "unlabelled"}
_NO_LABEL_IF_RARE = {"-1", "-1.0", "-", "?", "na", "n/a", "nan", "null", "none"}
_IF_CLASSES = "If they are classes, list them in --model.label_names."
_TAG = re.compile(r"O|[BIESLU]-\S+")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*(e-?\d+)?")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")
_MAX_RATINGS = 20
_MAX_LISTED = 8
_MAX_SPELLINGS_CHECKED = 100


def clean_label(label: str) -> str:
    """Return a label without the spaces around it, and with its accents in one of Unicode's two equal encodings."""
    return unicodedata.normalize("NFC", label.strip())


def are_numbers_for(labels: Iterable[str], names: Sequence[str]) -> bool:
    """Return whether the labels are all numbers and no name is one, so that the numbers may stand for the names."""
    return all(label.isdecimal() for label in labels) and not any(name.isdecimal() for name in names)


def _meaning(label: str) -> Decimal | str:
    """Return a value that is equal for labels that differ only in spelling, such as `1` and `1.0`, or `A` and `a.`."""
    if _NUMBER.fullmatch(label):
        return Decimal(label)
    words = unicodedata.normalize("NFKC", label).casefold().rstrip(".").split()
    return " ".join(words)


def class_order(places: Mapping[str, str], declared: Sequence[str]) -> list[str]:
    """Return the names of the classes by id. `declared` is the data set's own list of them, which may be empty."""
    _require_one_spelling(places, declared)
    if declared and set(places) <= set(declared):
        return list(declared)
    if not places:
        raise DataError("No training row has a label. Check --data.target_column.")
    if len(places) == 1:
        label, place = next(iter(places.items()))
        raise DataError(
            f"{place}: every row has the label {label!r}, and a classifier needs two. Check --data.target_column."
        )
    if all(_NUMBER.fullmatch(label) for label in places):
        return sorted(places, key=Decimal)
    return sorted(places)


def _require_one_spelling(places: Mapping[str, str], declared: Sequence[str]) -> None:
    first_spellings: dict[Decimal | str, str] = {}
    for label, place in places.items():
        first = first_spellings.setdefault(_meaning(label), label)
        if label != first and label not in declared:
            raise DataError(
                f"{place}: the label {label!r} looks like {first!r} ({places[first]}). Spell them alike, "
                "or list every class in --model.label_names if they do differ."
            )


def require_known(places: Mapping[str, str], names: Sequence[str]) -> None:
    """Raise if the model, whose classes are `names`, has no class for one of the labels."""
    known = set(names)
    for label, place in places.items():
        if label not in known:
            fault = f"{place}: the label {label!r} was not seen in training."
            error = UnknownLabelError(f"{fault} {_advice_for(label, names)}")
            error.fault = fault
            raise error


def new_classes(labels: Collection[str], names: Sequence[str]) -> list[str]:
    """Return the labels that are classes which the model lacks, and not its own classes written in another way."""
    if names[0] == "LABEL_0" or are_numbers_for(labels, names):
        return []
    known_meanings = {_meaning(name) for name in names}
    new = sorted(label for label in labels if _meaning(label) not in known_meanings)
    # Several labels of which the model knows none come from another column, or from other words for its classes.
    return [] if len(new) == len(labels) > 1 else new


def _advice_for(unknown_label: str, names: Sequence[str]) -> str:
    for name in names:
        if _meaning(name) == _meaning(unknown_label):
            return f"Spell it {name!r}."
    listed = ", ".join(names[:_MAX_LISTED])
    if len(names) > _MAX_LISTED:
        listed += ", ..."
    if names[0] == "LABEL_0":  # That is how `transformers` names the outputs of a head that has no names.
        return f"Give --model.label_names the names of the model's classes ({listed}), in that order."
    if are_numbers_for([unknown_label], names):
        return f"If numbers stand for the model's classes ({listed}), give those as --model.label_names."
    return f"Use one of the model's classes ({listed}), or add it to the training data."


def _combinations(counts: Mapping[str, int], separators: str = ",;|#") -> list[str]:
    """Return the labels that are lists of others, such as `1,2` beside `1` and `2`.

    A name may have a comma of its own, so there are none unless most labels with a separator are such lists.
    """
    single_labels = set()
    parts_of_label = {}
    for label in counts:
        parts = [part.strip(" '\"") for part in re.split(f"[{separators}]", label.strip("[]"))]
        if len(parts) == 1:
            single_labels.add(parts[0])
        else:
            parts_of_label[label] = parts
    combinations = [label for label, parts in parts_of_label.items() if single_labels.issuperset(parts)]
    return combinations if len(combinations) > 0.7 * len(parts_of_label) else []


def _fractions(counts: Mapping[str, int]) -> list[str]:
    return [label for label in counts if _FRACTION.fullmatch(label)]


def _seldom_repeat(counts: Mapping[str, int]) -> bool:
    """Return whether nearly every row has a label of its own."""
    rows = sum(counts.values())
    return rows >= 10 and len(counts) > 0.8 * rows


def require_classes(counts: Mapping[str, int], places: Mapping[str, str]) -> None:
    """Raise if the labels cannot be classes, because they are sentences or measurements."""
    sentence_count = sum(len(label.split()) > 3 for label in counts)
    if _seldom_repeat(counts) and sentence_count > len(counts) / 2:
        first = next(iter(counts))
        rows = sum(counts.values())
        raise DataError(
            f"{places[first]}: the labels are sentences, such as {first[:60]!r}: {len(counts):,} in {rows:,} rows. "
            f"For pairs, give --data.pair_column and --data.target_column; to write text, use --config qna. "
            f"{_IF_CLASSES}"
        )
    fractions = _fractions(counts)
    if len(fractions) > max(_MAX_RATINGS, len(counts) / 2) and not _combinations(counts):
        raise DataError(
            f"{places[fractions[0]]}: the labels are {len(counts):,} different numbers, such as {fractions[0]}. "
            f"That looks like a score to predict, which is for --config regression. {_IF_CLASSES}"
        )


def require_no_other_task(counts: Mapping[str, int], places: Mapping[str, str]) -> None:
    """Raise if the labels are sets of labels, or the tags of words."""
    combinations = _combinations(counts)
    if combinations:
        raise DataError(
            f"{places[combinations[0]]}: {combinations[0]!r} looks like several labels in one cell, which is for "
            f"--config multi-label. {_IF_CLASSES}"
        )
    if len(counts) > 1 and "O" in counts and all(_TAG.fullmatch(label) for label in counts):
        raise DataError(
            f"{places['O']}: the labels look like a tag for each word, which is for --config tagging. {_IF_CLASSES}"
        )


def require_no_other_separator(counts: Mapping[str, int], places: Mapping[str, str]) -> None:
    """Raise if the labels of a set are lists of each other, with a space or another unusual mark between them."""
    combinations = _combinations(counts, separators=" /+")
    if combinations:
        raise DataError(
            f"{places[combinations[0]]}: {combinations[0]!r} looks like several labels. If so, give what stands "
            f"between them as --data.label_separator, such as space. {_IF_CLASSES}"
        )


def require_no_shares(counts: Mapping[str, int], places: Mapping[str, str]) -> None:
    """Raise if what should be the labels of a set are the shares, or the probabilities, of labels."""
    shares = [label for label in _fractions(counts) if label.startswith("0")]
    if len(shares) > len(counts) / 3:
        raise DataError(
            f"{places[shares[0]]}: {shares[0]} looks like a share, and a row has a label or lacks it. "
            f"Round the shares to 0 and 1. {_IF_CLASSES}"
        )


def _is_odd_minus_one(label: str, counts: Mapping[str, int]) -> bool:
    """Return whether a label is a -1 that does not fit among the other classes."""
    if _meaning(label) != -1:
        return False
    other_counts = {_meaning(other): count for other, count in counts.items() if other != label}
    numbers = {other for other in other_counts if isinstance(other, Decimal)}
    if numbers == {0, 1} or any(number < 0 for number in numbers):
        return False  # It is a step of a scale around 0.
    if set(other_counts) == {0, 1, 2}:
        # Sentiment with a class for "mixed" has these labels too, as in Poem Sentiment. Only the counts can tell.
        return not min(other_counts.values()) < counts[label] < max(other_counts.values())
    return True


def require_no_mark_for_none(counts: Mapping[str, int], places: Mapping[str, str]) -> None:
    """Raise for a label that may mean that a row has none. One such as `N/A` is a class unless it is rare."""
    if len(counts) <= 2:
        return
    rows = sum(counts.values())
    for label, count in counts.items():
        is_rare = count < (rows - count) / (len(counts) - 1) / 3
        is_rare_mark = is_rare and label.casefold() in _NO_LABEL_IF_RARE
        if label.casefold() in _NO_LABEL or is_rare_mark or _is_odd_minus_one(label, counts):
            raise DataError(
                f"{places[label]}: {label!r} is the label of {count:,} of {rows:,} rows, and may mean that they have "
                f"none. If so, give --data.unlabelled {shlex.quote(label)}. If it is a class, list all classes in "
                "--model.label_names."
            )


def _typo_warnings(counts: Mapping[str, int], places: Mapping[str, str]) -> list[str]:
    """Return a warning for each class of a row or two whose name is nearly that of a common class."""
    common = [label for label, count in counts.items() if count >= 10]
    rare = [label for label, count in counts.items() if count <= 2 and not any(map(str.isdigit, label))]
    warnings = []
    for label in rare[:_MAX_SPELLINGS_CHECKED]:
        for meant in difflib.get_close_matches(label, common, n=1, cutoff=0.85):
            warnings.append(
                f"{places[label]}: {label!r} is a class of its own, with {counts[label]} row(s). "
                f"If it is meant to be {meant!r}, which has {counts[meant]:,}, spell it so."
            )
    return warnings[:_MAX_LISTED]


def class_warnings(counts: Mapping[str, int], places: Mapping[str, str]) -> list[str]:
    """Return a warning if the labels can be classes, but look like a score, another column or a typo."""
    fractions = _fractions(counts)
    if len(fractions) > 5 and len(fractions) >= len(counts) / 2:
        return [
            f"{places[fractions[0]]}: labels such as {fractions[0]} look like a score, for --config regression. "
            "As classes they have no order."
        ]
    if _seldom_repeat(counts):
        return [f"train has {len(counts):,} classes in {sum(counts.values()):,} rows. Check --data.target_column."]
    return _typo_warnings(counts, places)
