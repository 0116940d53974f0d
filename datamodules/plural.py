"""Puts a number before a noun in a message."""


def counted(count: int, noun: str) -> str:
    """Return the count with the singular or the plural of a regular noun: "1 row", "1,200 rows", "3 classes"."""
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"
