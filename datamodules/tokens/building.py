"""From a source's records to its entry in the token cache."""

import inspect
import marshal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from tqdm import tqdm

from datamodules.batching.workers import ordered_map
from datamodules.sources.reader import Record
from datamodules.tokens.cache import Encoded
from datamodules.tokens.origins import with_origins
from datamodules.tokens.tokenizing import in_runs

EncodeRecords = Callable[[Sequence[Record]], Encoded]


def own_code(classes: Iterable[type]) -> list[str]:
    """For the cache's key: the code of a user's classes, whose reading may change under one name."""
    theirs = [each for each in classes if not each.__module__.startswith(("datamodules.", "lightning.", "builtins"))]
    try:
        return [inspect.getsource(each) for each in theirs]
    except (OSError, TypeError):  # A class from a notebook or a prompt has no file.
        methods = (value for each in theirs for value in vars(each).values() if inspect.isfunction(value))
        return [marshal.dumps(method.__code__, 2).hex() for method in methods]


def encoded_runs(
    split: str,
    records: Iterable[Record],
    encode: EncodeRecords,
    is_held_out: Callable[[Record], bool],
    workers: int,
    origins: bool,
) -> Iterator[tuple[Encoded | None, ...]]:
    """Runs of records, tokenised: those that are kept, and those that are held out. Training needs no `origins`."""

    def sort_out(run: list[Record]) -> tuple[list[Record], ...]:
        """Not for a worker: the first call of `is_held_out` may read the whole source."""
        sides: tuple[list[Record], ...] = ([], [])
        for record in run:
            sides[is_held_out(record)].append(record)
        return sides

    def encode_both(sides: tuple[list[Record], ...]) -> tuple[Encoded | None, ...]:
        return tuple(encode_side(side, origins and (side is sides[1] or split != "train")) for side in sides)

    def encode_side(side: list[Record], traced: bool) -> Encoded | None:
        return None if not side else with_origins(encode(side), side) if traced else encode(side)

    pause = 0.1 if sys.stderr.isatty() else 30  # A log file gets every redrawing.
    shown = tqdm(records, f"Tokenising {split}", unit=" rows", unit_scale=True, delay=2, leave=False, mininterval=pause)
    return ordered_map(encode_both, map(sort_out, in_runs(shown)), workers)
