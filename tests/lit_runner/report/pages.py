from tests.support import (
    write_csv,
)


def pictures(page):
    return page.evaluate("[...document.images].map(image => image.alt.replace(' by step', ''))")


def separable(name, flipped=(), ending=""):
    rows = [
        (f"{word} {n}{ending}", [word, "other"][n in flipped]) for n in range(30) for word in ("river", "bank", "other")
    ]
    return write_csv(name, [("text", "label"), *rows])
