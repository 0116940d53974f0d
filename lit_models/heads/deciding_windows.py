"""Finds for each label a window that is typical of the passages that decide it.

A head that reads the highest logit of many windows learns only from the windows that it prefers already. From zero
weights those are arbitrary, and it learns them by heart. So it also starts from these windows.
"""

import torch
from torch import Tensor, nn

from lit_models.heads.joining import join_outputs

_MAX_CANDIDATES = 8192
_CANDIDATES_AT_ONCE = 512


def deciding_windows(features: Tensor, owners: Tensor, wanted: Tensor) -> Tensor:
    """Return the direction of one window for each output: the one that documents have a like of if they have the label.

    Args:
        features: `[windows, width]`, centred.
        owners: The document of each window.
        wanted: `[documents, outputs]`: positive where a document has the label, and negative where not.
    """
    directions = nn.functional.normalize(features, dim=1)
    wanted = wanted - wanted.mean(dim=0)
    stride = 1 + len(features) // _MAX_CANDIDATES
    candidates = torch.arange(0, len(features), stride)
    best_correlations = []
    best_candidates = []
    for some in candidates.split(_CANDIDATES_AT_ONCE):
        # How like each candidate the likest window of each document is, as `[documents, candidates]`.
        likeness = join_outputs(directions @ directions[some].T, owners, len(wanted), by="max")
        likeness[owners[some], torch.arange(len(some))] = torch.nan  # A window's own document shows nothing.
        centred = (likeness - likeness.nanmean(dim=0)).nan_to_num()
        correlations, positions = (wanted.T @ nn.functional.normalize(centred, dim=0)).max(dim=1)
        best_correlations.append(correlations)
        best_candidates.append(some[positions])
    best_chunks = torch.stack(best_correlations).argmax(dim=0, keepdim=True)
    return directions[torch.stack(best_candidates).gather(0, best_chunks)[0]]
