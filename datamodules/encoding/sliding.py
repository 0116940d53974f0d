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


def _widths(lengths: list[int], room: int) -> list[int]:
    """Return how many tokens of each field a window has.

    Only the longest field slides, if the others leave it a quarter of the room. Otherwise all that are longer than an
    equal share slide side by side, since all pairs of their windows would be too many.
    """
    longest = lengths.index(max(lengths))
    repeated = sum(lengths) - lengths[longest]
    widths = list(lengths)
    if repeated <= _MAX_REPEATED_SHARE * room:
        widths[longest] = room - repeated
        return widths
    shortest_first = sorted(range(len(lengths)), key=lengths.__getitem__)
    for number, field in enumerate(shortest_first):
        widths[field] = min(lengths[field], room // (len(lengths) - number))
        room -= widths[field]
    return widths


def _slices(ids: list[int], width: int) -> list[list[int]]:
    cuts = overlapping_cuts(range(len(ids) + 1), width)
    return [ids[cut.read.start : cut.read.stop] for cut in cuts]


def slide(encoder: TextEncoder, sides: list[list[Part]]) -> Slid | None:
    """Return the windows of a text or a pair, or None if its fixed words leave no room for its fields."""
    frame = encoder.frame(len(sides))
    stretches = [stretch for side, parts in enumerate(sides) for stretch in _stretches(encoder, parts, side)]
    field_lengths = [len(stretch.ids) for stretch in stretches if not stretch.is_fixed]
    length = frame.length + sum(len(stretch.ids) for stretch in stretches)
    room = encoder.limit - (length - sum(field_lengths))
    if not 0 < len(field_lengths) <= room:
        return None

    field_widths = iter(_widths(field_lengths, room))
    slices = []
    for stretch in stretches:
        slices.append([stretch.ids] if stretch.is_fixed else _slices(stretch.ids, next(field_widths)))
    window_count = max(map(len, slices))
    windows = []
    for number in range(window_count):
        ids_by_side: list[list[int]] = [[] for _ in sides]
        for stretch, its_slices in zip(stretches, slices, strict=True):
            ids_by_side[stretch.side] += its_slices[number * len(its_slices) // window_count]
        ids, types = frame.around(ids_by_side)
        windows.append(Window(ids, types=types))
    return Slid(windows, length)
