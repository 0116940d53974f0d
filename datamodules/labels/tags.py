"""A tag for each word: given as such, or as character spans."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from datamodules.batch import Example
from datamodules.encoding.words import split_words
from datamodules.errors import DataError
from datamodules.labels.named import NamedLabels
from datamodules.labels.spans import tags_of
from datamodules.sources.cells import BadRowError, cell_text
from datamodules.sources.lists import as_list
from datamodules.sources.reader import Record
from datamodules.sources.roles import listed
from datamodules.tokens.cache import Summary
from datamodules.tokens.split import Split, percentiles

_PREFIX = re.compile(r"[BIESLU]-(?=.)")
_OTHER_PREFIX = re.compile(r"(?i)^[BI][-_].|.[-_][BI]$")
_WIDENED = "span(s) begin or end inside a word, and are widened to whole words"


def _kind(tag: str) -> str:
    return tag[2:] if _PREFIX.match(tag) else tag


class TagLabels(NamedLabels):
    """A parsed record's `cell` is None where it had tags, and else the number of its spans that were widened."""

    kind, plural = "tags", "tags"

    def ordered(self, found: Summary, declared: Sequence[str]) -> list[str]:
        if not declared and len(found.label_places) > 1 and all(map(str.isdecimal, found.label_places)):
            raise DataError(
                f"{next(iter(found.label_places.values()))}: the tags are numbers, which do not say where an entity "
                "begins. Give their names in order, as in --model.label_names '[O, B-PER, I-PER]'."
            )
        names = super().ordered(found, declared)
        return names if names == declared else sorted(names, key=lambda tag: (tag != "O", _kind(tag), tag))

    def parse(self, record: Record) -> Record:
        text, words, widened = str(record.input), record.words, None
        if record.cell is None:
            raise BadRowError("it has no tags (a text without entities has an empty list)")
        if (items := as_list(record.cell)) is None:
            items = cell_text(record.cell).split()
        if any(isinstance(each, list | tuple | dict) for each in items) or (not items and words is None):
            if words is not None:
                raise BadRowError("spans need a text, and the input is a list of words (see --data.input_column)")
            tags, widened = tags_of(items, text, words := split_words(text))
        else:
            tags = list(map(cell_text, items))
            words = [match.span() for match in re.finditer(r"\S+", text)] if words is None else words
        if len(tags) != len(words):
            raise BadRowError(f"{len(tags):,} tag(s) for {len(words):,} word(s)")
        if "" in (targets := self.cleaned(tags, record.place)):
            raise BadRowError(f"word {targets.index('') + 1} has no tag")
        return record._replace(targets=targets, words=words, cell=widened)

    def count(self, record: Record, summary: Summary) -> None:
        super().count(record, summary)
        if record.cell is None:
            return
        if record.cell:
            summary.notes[_WIDENED] += record.cell
        for tag in record.targets:  # The next span of a label may be longer than all so far.
            summary.label_places.setdefault(tag.replace("B-", "I-", 1) if tag[0] == "B" else tag, record.place)

    def untrained(self, train: Split) -> list[str]:
        trained = set(map(_kind, self.counts(train.summary)))
        return [name for name in self.names if _kind(name) not in trained]

    def warnings(self, train: Split) -> list[str]:
        found, plain = super().warnings(train), [name for name in self.names if name == _kind(name) != "O"]
        if misspelt := list(filter(_OTHER_PREFIX.search, plain)):
            found.append(f"The tags {listed(misspelt)} are taken whole, so entities fall apart. Write B-PER and I-PER.")
        elif plain and len(plain) < len(set(self.names) - {"O"}):
            found.append(f"Some tags have a prefix such as B-, and {listed(plain)} have none. Check for a slip.")
        if train.summary.labels.total() == train.summary.rows:
            found.append("Every training text is one word. Give whole sentences: as CoNLL, or as lists of words.")
        return found

    def shown(self, example: Example, tokenizer: Any) -> str:
        assert example.first_tokens is not None and example.token_labels is not None
        tokens, tags = example.input_ids[example.first_tokens], example.token_labels[example.first_tokens]
        pairs = zip(tokens.tolist(), tags.tolist(), strict=True)
        return " ".join(f"{tokenizer.decode([token]).strip()}/{self.names[tag]}" for token, tag in pairs)

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        summary = split.summary
        yield f"{summary.rows:,} rows, {summary.labels.total():,} words, in {summary.input_lengths.total():,} windows"
        yield f"window tokens: {percentiles(summary.input_lengths)}; none is truncated"
