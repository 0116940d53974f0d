"""How a step's examples are split over devices and accumulation steps."""

import heapq

import numpy as np


def split_microbatches(tokens: np.ndarray, parts: int, most: int | None = None) -> list[list[int]]:
    """Split the places `range(len(tokens))` into `parts` lists with near-equal token counts.

    The longest example goes first, each to the lightest part. Parts stay empty where there are
    fewer examples than parts. With `most`, a part takes no more examples than that.
    """
    if parts == 1:
        return [list(range(len(tokens)))]
    microbatches: list[list[int]] = [[] for _ in range(parts)]
    loads = [(0, part) for part in range(parts)]
    for place in np.argsort(-tokens, kind="stable").tolist():
        load, part = heapq.heappop(loads)
        microbatches[part].append(place)
        if len(microbatches[part]) != most:
            heapq.heappush(loads, (load + int(tokens[place]), part))
    return [sorted(places) for places in microbatches]
