"""A tag for each word: given as such, or as character spans."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from datamodules.batch import Example
from datamodules.encoding.words import split_words
from datamodules.errors import DataError
from datamodules.labels.named import NamedLabels
from datamodules.labels.spans import spans_to_tags
from datamodules.sources.cells import BadRowError, cell_text
from datamodules.sources.lists import as_list
from datamodules.sources.reader import Record
from datamodules.sources.roles import listed
from datamodules.tokens.cache import Summary
from datamodules.tokens.split import Split, percentiles

_PREFIX = re.compile(r"[BIESLU]-(?=.)")
_MISSPELT_PREFIX = re.compile(r"(?i)^[BI][-_].|.[-_][BI]$")
_WIDENED = "span(s) begin or end inside a word, and are widened to whole words"


def _entity_type(tag: str) -> str:
    """Return a tag without its prefix: `PER` for `B-PER`."""
    return tag[2:] if _PREFIX.match(tag) else tag


def _sort_key(tag: str) -> tuple[bool, str, str]:
    """Put `O` first, and the tags of one entity type together."""
    return tag != "O", _entity_type(tag), tag


def _are_spans(items: list[Any], has_words: bool) -> bool:
    """Return whether a cell lists spans rather than tags. Beside a running text, an empty list has no spans."""
    if not items:
        return not has_words
    return any(isinstance(item, list | tuple | dict) for item in items)


class TagLabels(NamedLabels):
    """A parsed record's `cell` is None if it had tags, and otherwise the number of its spans that were widened."""

    kind = "tags"
    plural = "tags"

    def order_names(self, summary: Summary, declared: Sequence[str]) -> list[str]:
        places = summary.label_places
        if not declared and len(places) > 1 and all(tag.isdecimal() for tag in places):
            first_place = next(iter(places.values()))
            raise DataError(
                f"{first_place}: the tags are numbers, which do not say where an entity "
                "begins. Give their names in order, as in --model.label_names '[O, B-PER, I-PER]'."
            )
        names = super().order_names(summary, declared)
        return names if names == declared else sorted(names, key=_sort_key)

    def parse(self, record: Record) -> Record:
        if record.cell is None:
            raise BadRowError("it has no tags (a text without entities has an empty list)")
        items = as_list(record.cell)
        if items is None:
            items = cell_text(record.cell).split()
        text = str(record.input)
        words = record.words
        widened = None
        if _are_spans(items, has_words=words is not None):
            if words is not None:
                raise BadRowError("spans need a text, and the input is a list of words (see --data.input_column)")
            words = split_words(text)
            tags, widened = spans_to_tags(items, text, words)
        else:
            tags = list(map(cell_text, items))
            if words is None:
                words = [match.span() for match in re.finditer(r"\S+", text)]
        if len(tags) != len(words):
            raise BadRowError(f"{len(tags):,} tag(s) for {len(words):,} word(s)")
        targets = self.clean(tags, record.place)
        if "" in targets:
            raise BadRowError(f"word {targets.index('') + 1} has no tag")
        return record._replace(targets=targets, words=words, cell=widened)

    def count(self, record: Record, summary: Summary) -> None:
        super().count(record, summary)
        if record.cell is None:
            return
        summary.note(_WIDENED, record.cell)
        # Spans of one word give no I- tag. The head needs one all the same, since a later span may be longer.
        for tag in record.targets:
            if tag.startswith("B-"):
                summary.label_places.setdefault(f"I-{tag[2:]}", record.place)

    def absent_names(self, split: Split) -> list[str]:
        """Return the tags of the entity types that a split lacks. One tag of a type stands for all of them."""
        present_types = {_entity_type(tag) for tag in self.counts(split.summary)}
        return [tag for tag in self.names if _entity_type(tag) not in present_types]

    def training_warnings(self, train: Split) -> list[str]:
        warnings = super().training_warnings(train)
        entity_tags = [tag for tag in self.names if tag != "O"]
        unprefixed = [tag for tag in entity_tags if not _PREFIX.match(tag)]
        misspelt = [tag for tag in unprefixed if _MISSPELT_PREFIX.search(tag)]
        if misspelt:
            warnings.append(
                f"The tags {listed(misspelt)} are taken whole, so entities fall apart. Write B-PER and I-PER."
            )
        elif unprefixed and len(unprefixed) < len(set(entity_tags)):
            warnings.append(
                f"Some tags have a prefix such as B-, and {listed(unprefixed)} have none. Check for a slip."
            )
        if train.summary.labels.total() == train.summary.rows:
            warnings.append("Every training text is one word. Give whole sentences: as CoNLL, or as lists of words.")
        return warnings

    def shown(self, example: Example, tokenizer: Any) -> str:
        assert example.first_tokens is not None and example.token_labels is not None
        token_ids = example.input_ids[example.first_tokens].tolist()
        tag_ids = example.token_labels[example.first_tokens].tolist()
        tagged_tokens = []
        for token_id, tag_id in zip(token_ids, tag_ids, strict=True):
            token = tokenizer.decode([token_id]).strip()
            tagged_tokens.append(f"{token}/{self.names[tag_id]}")
        return " ".join(tagged_tokens)

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        summary = split.summary
        yield f"{summary.rows:,} rows, {summary.labels.total():,} words, in {summary.input_lengths.total():,} windows"
        yield f"window tokens: {percentiles(summary.input_lengths)}; none is truncated"
