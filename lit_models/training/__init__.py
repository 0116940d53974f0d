"""The optimiser, the running losses and the position in a run."""
