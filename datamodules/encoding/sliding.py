"""Slides a window over the long part of an input. Its prefix, its question and its short parts are in every window."""

from typing import NamedTuple

from datamodules.encoding.template import Filled, Part
from datamodules.encoding.text import TextEncoder
from datamodules.encoding.windows import Window, in_pieces, overlapping_cuts

_MAX_REPEATED_SHARE = 0.75


class Slid(NamedTuple):
    """The windows of one input, and how many tokens it would have as one sequence."""

    windows: list[Window]
    length: int


class _Stretch(NamedTuple):
    """The tokens of one part of an input, and the side of the pair that it is on."""

    ids: list[int]
    side: int
    is_fixed: bool


def parts_of(text: str, prefix: str) -> list[Part]:
    """Return the parts of a text with its prefix. A text that no template has built is one field."""
    parts = text.parts if isinstance(text, Filled) else [Part(text, "field")]
    return [Part(prefix, "words"), *parts] if prefix else list(parts)


def _stretches(encoder: TextEncoder, parts: list[Part], side: int) -> list[_Stretch]:
    """Tokenise each part alone. A space at the end of one goes to the next, whose first token it belongs to."""
    stretches = []
    space = ""
    for number, part in enumerate(parts, start=1):
        text = space + part.text
        space = " " if text.endswith(" ") and number < len(parts) else ""
        ids = []
        for piece in in_pieces(text.removesuffix(space)):
            ids += encoder.pieces([piece])[0]
        stretches.append(_Stretch(ids, side, is_fixed=part.kind == "words"))
    return stretches


def equal_widths(lengths: list[int], room: int) -> list[int]:
    """Share the room equally among fields. What a short one does not need goes to the longer ones."""
    widths = list(lengths)
    shortest_first = sorted(range(len(lengths)), key=lengths.__getitem__)
    for number, field in enumerate(shortest_first):
        widths[field] = min(lengths[field], room // (len(lengths) - number))
        room -= widths[field]
    return widths


def _widths(lengths: list[int], room: int) -> list[int]:
    """Return how many tokens of each field a window has.

    Only the longest field slides, if the others leave it a quarter of the room. Otherwise all that are longer than an
    equal share slide side by side, since all pairs of their windows would be too many.
    """
    longest = lengths.index(max(lengths))
    repeated = sum(lengths) - lengths[longest]
    if repeated > _MAX_REPEATED_SHARE * room:
        return equal_widths(lengths, room)
    widths = list(lengths)
    widths[longest] = room - repeated
    return widths


def window_ranges(lengths: list[int], room: int) -> list[list[range]]:
    """Return for each window the tokens that it has of each field, given the fields' lengths."""
    by_field = []
    for length, width in zip(lengths, _widths(lengths, room), strict=True):
        by_field.append([cut.read for cut in overlapping_cuts(range(length + 1), width)])
    window_count = max(map(len, by_field))
    return [[ranges[number * len(ranges) // window_count] for ranges in by_field] for number in range(window_count)]


def slide(encoder: TextEncoder, sides: list[list[Part]]) -> Slid | None:
    """Return the windows of a text or a pair, or None if its fixed words leave no room for its fields."""
    frame = encoder.frame(len(sides))
    stretches = [stretch for side, parts in enumerate(sides) for stretch in _stretches(encoder, parts, side)]
    field_lengths = [len(stretch.ids) for stretch in stretches if not stretch.is_fixed]
    length = frame.length + sum(len(stretch.ids) for stretch in stretches)
    room = encoder.limit - (length - sum(field_lengths))
    if not 0 < len(field_lengths) <= room:
        return None

    windows = []
    for ranges in window_ranges(field_lengths, room):
        field_ranges = iter(ranges)
        ids_by_side: list[list[int]] = [[] for _ in sides]
        for stretch in stretches:
            tokens = range(len(stretch.ids)) if stretch.is_fixed else next(field_ranges)
            ids_by_side[stretch.side] += stretch.ids[tokens.start : tokens.stop]
        ids, types = frame.around(ids_by_side)
        windows.append(Window(ids, types=types))
    return Slid(windows, length)
