"""One run of `fit`: `run.py` trains it, and the other files check it first, watch it, and save its results."""
