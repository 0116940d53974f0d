"""An even sample of a stream of unknown length."""

import random
from collections.abc import Iterable


def reservoir(texts: Iterable[str], most: int) -> tuple[list[str], int]:
    """At most `most` of the texts, the same ones every time, and how many there were in all."""
    chance = random.Random(0)
    sample: list[str] = []
    seen = 0
    for seen, text in enumerate(texts, 1):
        if seen <= most:
            sample.append(text)
        elif (place := chance.randrange(seen)) < most:
            sample[place] = text
    return sample, seen
