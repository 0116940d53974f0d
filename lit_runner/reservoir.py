"""An even sample of a stream of unknown length."""

import random
from collections.abc import Iterable


def reservoir(texts: Iterable[str], most: int) -> tuple[list[str], int]:
    """Return at most `most` of the texts, the same ones every time, and the number of texts in all."""
    generator = random.Random(0)
    sample: list[str] = []
    count = 0
    for count, text in enumerate(texts, 1):
        if count <= most:
            sample.append(text)
            continue
        index = generator.randrange(count)
        if index < most:
            sample[index] = text
    return sample, count
