"""Made-up text, for a machine without the data sets. Lengths are log-normal, and near those of the real ones."""

import string

import numpy as np

_WORDS = 4000
_ROWS = {"qna": 3000, "classification": 10_000, "translation": 8000}
# The median words and the spread of their logarithm, for the input and the target.
_LENGTHS = {"qna": ((8, 0.25), (3.5, 0.7)), "classification": ((11, 0.5),), "translation": ((24, 0.55), (36, 0.55))}
_LONG = {"qna": ((120, 0.5), (20, 0.7)), "classification": ((130, 0.7),), "translation": ((90, 0.6), (100, 0.6))}


def _vocabulary() -> np.ndarray:
    random = np.random.default_rng(0)
    return np.array(["".join(random.choice(list(string.ascii_lowercase), 5)) for _ in range(_WORDS)])


def rows(task: str, long: bool = False) -> list[tuple[str, str]]:
    """Inputs with their targets, or with one of 77 classes."""
    random, words, count = np.random.default_rng(1), _vocabulary(), _ROWS[task]
    sides = [
        [
            " ".join(random.choice(words, length))
            for length in np.ceil(random.lognormal(np.log(median), spread, count)).astype(int)
        ]
        for median, spread in (_LONG if long else _LENGTHS)[task]
    ]
    targets = sides[1] if len(sides) > 1 else [f"class {index % 77}" for index in range(count)]
    return list(zip(sides[0], targets, strict=True))


def corpus(words: int) -> str:
    """Running text."""
    return " ".join(np.random.default_rng(2).choice(_vocabulary(), words))
