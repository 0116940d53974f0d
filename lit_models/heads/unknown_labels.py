"""Keeps the labels that a head has no output for out of a test's loss. The scores count them as wrong."""

from dataclasses import replace

from datamodules.batch import IGNORE, Batch


def without_unknown_labels(batch: Batch, output_count: int) -> Batch:
    """Return a batch whose `labels` are only those that have an output. Its examples keep all of theirs."""
    labels = batch.labels
    if labels is None:
        return batch
    if labels.is_floating_point():  # There is a 0 or a 1 for each label.
        known = labels[:, :output_count]
    else:
        known = labels.masked_fill(labels >= output_count, IGNORE)
    overflow = [without_unknown_labels(part, output_count) for part in batch.overflow]
    return replace(batch, labels=known, overflow=overflow)
