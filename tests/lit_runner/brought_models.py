"""What the tests of pretrained models share."""

TEXTS = [f"the river {n} and the sea" for n in range(12)]
