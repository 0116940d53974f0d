"""From a source's records to its entry in the token cache."""

import inspect
import marshal
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from datamodules.batching.workers import ordered_map
from datamodules.sources.record import Record
from datamodules.tokens.cache import Encoded, EncodedRun, Summary
from datamodules.tokens.origins import with_groups, with_origins
from datamodules.tokens.progress import with_progress
from datamodules.tokens.tokenizing import in_runs

_LIBRARY_MODULES = ("datamodules.", "lightning.", "builtins")

Side = Literal["kept", "held_out", "unused"]
"""What becomes of a source's row. A fold by time neither trains nor validates on the rows that come after its own."""


@dataclass(frozen=True)
class RecordEncoder:
    """How a task tokenises its records.

    Attributes:
        encode: Tokenises a run of records. It may be called from several threads at once.
        settings: All that its result depends on, apart from the records and the tokenizer. This goes into the
            cache's key as JSON, or by its `repr` where JSON cannot hold it.
    """

    encode: Callable[[Sequence[Record]], Encoded]
    settings: object


def user_code(classes: Iterable[type]) -> list[str]:
    """Return the code of those classes that a user wrote, so that the cache's key changes when they are edited."""
    user_classes = [cls for cls in classes if not cls.__module__.startswith(_LIBRARY_MODULES)]
    try:
        return [inspect.getsource(cls) for cls in user_classes]
    except (OSError, TypeError):  # A class from a notebook or a prompt has no file, so its bytecode stands in.
        members = [member for cls in user_classes for member in vars(cls).values()]
        return [marshal.dumps(member.__code__, 2).hex() for member in members if inspect.isfunction(member)]


def encoded_runs(
    split: str,
    records: Iterable[Record],
    encode: Callable[[Sequence[Record]], Encoded],
    side_of: Callable[[Record], Side],
    workers: int,
    by_row: bool,
) -> Iterator[EncodedRun]:
    """Tokenise records run by run, with a progress bar.

    Args:
        split: The split that the records are of.
        records: The records of one group of shards.
        encode: Tokenises a run.
        side_of: Says what becomes of a record.
        workers: The number of threads. With 0, the caller's thread does the work.
        by_row: Whether each example is one row. Rows then keep their groups and, if evaluated, where they came from.
    """

    def encode_part(part: list[Record], is_evaluated: bool) -> Encoded | None:
        if not part:
            return None
        encoded = encode(part)
        if not by_row:
            return encoded
        encoded = with_groups(encoded, part)
        return with_origins(encoded, part) if is_evaluated else encoded

    def encode_run(run: list[Record]) -> EncodedRun:
        sides: dict[Side, list[Record]] = {"kept": [], "held_out": [], "unused": []}
        for record in run:
            sides[side_of(record)].append(record)
        return EncodedRun(
            kept=encode_part(sides["kept"], is_evaluated=split != "train"),
            held_out=encode_part(sides["held_out"], is_evaluated=True),
            unused=encode(sides["unused"]).summary if sides["unused"] else Summary(),
        )

    return ordered_map(encode_run, in_runs(with_progress(records, split)), workers)
