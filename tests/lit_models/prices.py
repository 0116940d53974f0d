"""Tables of texts with a price."""

from tests.support import write_csv

WORDS = ["the", "cat", "is", "good", "not", "my", "card"]


def table(path, targets, pairs=False):
    texts = [" ".join(WORDS[at * step % 7] for step in range(1, 2 + at % 5)) + f" {at}" for at in range(len(targets))]
    rows = [[text, *[text[::-1]] * pairs, target] for text, target in zip(texts, targets, strict=True)]
    return write_csv(path, [["text", *["other"] * pairs, "price"], *rows])
