"""The share: how a step's examples are split over devices and accumulation steps."""

import heapq

import numpy as np


def share(tokens: np.ndarray, parts: int) -> list[list[int]]:
    """Split the places `range(len(tokens))` into `parts` lists with near-equal token counts.

    The longest example goes first, each to the lightest part. Parts stay empty where there are
    fewer examples than parts.
    """
    shares: list[list[int]] = [[] for _ in range(parts)]
    loads = [(0, part) for part in range(parts)]
    for place in np.argsort(-tokens, kind="stable").tolist():
        load, part = loads[0]
        shares[part].append(place)
        heapq.heapreplace(loads, (load + int(tokens[place]), part))
    return [sorted(places) for places in shares]
