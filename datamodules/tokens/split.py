"""A split that is ready to use, and what a user should know about it."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from datamodules.batching.examples import Examples
from datamodules.encoding.window_kinds import WINDOW_KINDS, WindowKind
from datamodules.encoding.windows import Windowing
from datamodules.plural import counted
from datamodules.sources.record import ReadReport
from datamodules.tokens.cache import Stored, Summary


@dataclass
class Split:
    """A loaded split.

    Attributes:
        examples: Its examples.
        stored: Its parts in the token cache, one for each group of shards.
        accounts: The reports of reading its files. Rows that are held out of train have none.
    """

    examples: Examples
    stored: list[Stored]
    accounts: list[ReadReport]

    @property
    def files(self) -> list[str]:
        """A line for each file, with its format and the columns that were chosen."""
        return [line for account in self.accounts for line in account.files]

    @cached_property
    def summary(self) -> Summary:
        return Summary.total(part.summary for part in self.stored)


def length_at(share: float, length_counts: Counter[str]) -> int:
    """Return the length that this share of the texts stay within, or 0 if there are none."""
    lengths = sorted(map(int, length_counts))
    if not lengths:
        return 0
    cumulative_counts = np.cumsum([length_counts[str(length)] for length in lengths])
    return lengths[cumulative_counts.searchsorted(share * cumulative_counts[-1])]


def percentiles(length_counts: Counter[str]) -> str:
    """Describe a distribution of lengths in words."""
    phrases = [f"{share:.0%} up to {length_at(share, length_counts):,}" for share in (0.5, 0.9, 0.99)]
    return f"{', '.join(phrases)}, longest {length_at(1.0, length_counts):,}"


def window_lines(summary: Summary) -> list[str]:
    """Say how many windows the long inputs make, and what truncation would lose."""
    if not summary.long_inputs:
        return []
    tokens = sum(int(length) * count for length, count in summary.input_lengths.items())
    verb = "is" if summary.long_inputs == 1 else "are"
    return [
        f"{counted(summary.long_inputs, 'long input')} {verb} read in {counted(summary.windows, 'window')}",
        f"--data.long_inputs truncate would lose {counted(summary.tokens_past_limit, 'token')}, "
        f"{summary.tokens_past_limit / tokens:.0%} of all",
    ]


def list_characters(characters: Sequence[str], most: int = 20) -> str:
    """List the first of some characters. Those that would not show are given by their codes."""
    words = []
    for character in characters[:most]:
        if len(character) > 1:
            words.append(repr(character))
        elif character.isprintable() and not unicodedata.combining(character):
            words.append(character)
        else:
            words.append(f"U+{ord(character):04X}")
    if len(characters) > most:
        words.append(f"and {len(characters) - most} more")
    return " ".join(words)


def unknown_characters(summary: Summary, most: int = 20) -> str:
    """List the commonest characters that become the unknown token."""
    return list_characters([character for character, _ in summary.unknown_chars.most_common()], most)


def reading_warnings(name: str, account: ReadReport) -> list[str]:
    """Return warnings about what the reader guessed or skipped in the split `name`."""
    warnings = list(account.warnings)
    if account.skipped:
        first = f" The first: {'; '.join(account.first_skipped)}." if account.first_skipped else ""
        warnings.append(f"{name}: skipped {account.skipped:,} bad row(s).{first}")
    for reason, count in account.left_out.items():
        warnings.append(f"{name}: left out {count:,} row(s) {reason}.")
    if account.blank and name == "predict":
        warnings.append(f"{name}: {account.blank:,} row(s) have an empty input, and get an empty prediction.")
    for field, count in account.empty_fields.items():
        warnings.append(f"{name}: {count:,} row(s) have nothing for {{{field}}} of the input's template.")
    return warnings


def _tokenising_losses(summary: Summary, input_limit: int, kind: WindowKind) -> list[str]:
    """Return a clause for each way in which tokenising has cut or changed the text."""
    losses = []
    if summary.cut_inputs:
        losses.append(
            f"{summary.cut_inputs:,} of {summary.input_lengths.total():,} inputs are truncated to "
            f"{input_limit} tokens (--data.max_input_length)"
        )
        if kind.truncation_advice:
            losses[-1] += f". {kind.truncation_advice}"
    if summary.cut_targets and not kind.needs_whole_pairs:
        losses.append(f"{summary.cut_targets:,} of {summary.rows:,} targets are truncated (--data.max_target_length)")
    if summary.unknown_chars:
        losses.append(f"the tokenizer cannot spell {unknown_characters(summary)} (they become its unknown token)")
    if summary.altered_targets:
        losses.append(
            f"{summary.altered_targets:,} of {summary.rows:,} targets do not come back from the tokenizer as they are, "
            f"so the model cannot write them. {summary.first_altered}. Only a new run of a T5 gains characters, "
            "those of its training targets: a checkpoint keeps its tokenizer, and one such as mBART's cannot take "
            "them, since transformers rebuilds it on loading. ByT5 and BART keep every character"
        )
    for note, count in summary.notes.items():
        losses.append(f"{count:,} {note}")
    return losses


def split_warnings(name: str, split: Split, input_limit: int, windowing: Windowing | None) -> list[str]:
    """Return warnings about all that was guessed, skipped, cut or lost in a split."""
    warnings = []
    for account in split.accounts:
        warnings += reading_warnings(name, account)
    summary = split.summary
    kind = WINDOW_KINDS[windowing]
    for loss in _tokenising_losses(summary, input_limit, kind):
        warnings.append(f"{name}: {loss}.")
    if name == "train" and summary.long_inputs and kind.trains_on_beginning:
        warnings.append(
            f"train: {summary.long_inputs:,} of {summary.rows:,} documents are trained on by their first "
            f"{input_limit} tokens (--data.max_input_length). Predictions read all of a document."
        )
    if name == "train" and summary.untrained_rows:
        warnings.append(
            f"train: left out {summary.untrained_rows:,} of {summary.rows:,} rows. They {kind.untrained_reason}."
        )
    return warnings
