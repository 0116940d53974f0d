"""A split that is ready to use, and what a user should know about it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from datamodules.batching.examples import Examples
from datamodules.sources.reader import ReadReport
from datamodules.tokens.cache import Stored, Summary


@dataclass
class Split:
    """Examples, their parts in the token cache, and what reading their files found unless they are held out."""

    examples: Examples
    stored: list[Stored]
    accounts: list[ReadReport]

    @property
    def files(self) -> list[str]:
        """For each file, its format and the columns chosen, in words."""
        return [line for account in self.accounts for line in account.files]

    @cached_property
    def summary(self) -> Summary:
        return Summary.total(part.summary for part in self.stored)


def percentiles(counts: Counter[str]) -> str:
    """Lengths, in words."""
    lengths, frequencies = np.array(sorted((int(length), count) for length, count in counts.items())).T
    at = frequencies.cumsum().searchsorted(np.array([0.5, 0.9, 0.99]) * frequencies.sum())
    return "50% up to {:,}, 90% up to {:,}, 99% up to {:,}, longest {:,}".format(*lengths[at], lengths[-1])


def unknown_characters(summary: Summary, most: int = 20) -> str:
    """The commonest characters that become the unknown token."""
    shown = [c if c.isprintable() else f"U+{ord(c):04X}" for c, _ in summary.unknown_chars.most_common(most)]
    more = len(summary.unknown_chars) - most
    return " ".join(shown) + (f" and {more} more" if more > 0 else "")


def reading_warnings(name: str, account: ReadReport) -> list[str]:
    """What the reader guessed or skipped."""
    found = list(account.warnings)
    if account.skipped:
        first = f" The first: {'; '.join(account.first_skipped)}." if account.first_skipped else ""
        found.append(f"{name}: skipped {account.skipped:,} bad row(s).{first}")
    if account.blank and name == "predict":
        found.append(f"{name}: {account.blank:,} row(s) have an empty input, and get an empty prediction.")
    for field, count in account.empty_fields.items():
        found.append(f"{name}: {count:,} row(s) have nothing for {{{field}}} of the input's template.")
    return found


def split_warnings(name: str, split: Split, input_limit: int) -> list[str]:
    """All that was guessed, skipped, cut or lost."""
    summary, of_all, found = split.summary, f"of {split.summary.rows:,}", []
    if summary.cut_inputs:
        limit = f"{input_limit} tokens (--data.max_input_length)"
        found.append(f"{summary.cut_inputs:,} of {summary.input_lengths.total():,} inputs are truncated to {limit}")
    if summary.cut_targets:
        found.append(f"{summary.cut_targets:,} {of_all} targets are truncated (--data.max_target_length)")
    if summary.unknown_chars:
        found.append(f"the tokenizer cannot spell {unknown_characters(summary)} (they become its unknown token)")
    if summary.altered_targets:
        found.append(
            f"{summary.altered_targets:,} {of_all} targets do not come back from the tokenizer as they are, so the "
            f"model cannot write them. {summary.first_altered}. ByT5 and BART keep every character"
        )
    found += [f"{count:,} {note}" for note, count in summary.notes.items()]
    read = [warning for account in split.accounts for warning in reading_warnings(name, account)]
    return read + [f"{name}: {each}." for each in found]
