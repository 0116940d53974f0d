"""How a step's examples are split over devices and accumulation steps."""

import heapq

import numpy as np


def split_microbatches(tokens: np.ndarray, count: int, most_examples: int | None = None) -> list[list[int]]:
    """Split the positions of a step's examples into `count` microbatches with near-equal numbers of tokens.

    The examples go in order of length, the longest first, each to the lightest microbatch. Microbatches stay empty if
    there are too few examples.

    Args:
        tokens: The number of tokens of each example.
        count: The number of microbatches.
        most_examples: The most examples that one microbatch takes, if there is a limit.
    """
    if count == 1:
        return [list(range(len(tokens)))]
    microbatches: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, number) for number in range(count)]  # A heap of the microbatches that have room, by their tokens.
    for position in np.argsort(-tokens, kind="stable").tolist():
        load, number = heapq.heappop(loads)
        microbatches[number].append(position)
        if len(microbatches[number]) != most_examples:
            heapq.heappush(loads, (load + int(tokens[position]), number))
    return [sorted(positions) for positions in microbatches]
