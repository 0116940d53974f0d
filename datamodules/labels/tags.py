"""A tag for each word: given as such, or as character spans."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from datamodules.batch import Example
from datamodules.encoding.tags import TagScheme, tag_parts
from datamodules.encoding.words import WordSplitting
from datamodules.errors import DataError
from datamodules.labels.base import CachedSplits
from datamodules.labels.listed import ListedLabels
from datamodules.labels.named import NamedLabels
from datamodules.labels.spans import spans_to_tags
from datamodules.plural import counted
from datamodules.sources.cells import BadRowError, cell_text
from datamodules.sources.lists import as_list
from datamodules.sources.record import Record
from datamodules.sources.roles import listed
from datamodules.tokens.cache import Summary
from datamodules.tokens.split import Split, percentiles

_CUT = (
    "span(s) begin or end inside a word that raw text keeps whole. They are trained as marked, "
    "but a prediction takes all of such a word or none of it"
)
_DROPPED = "span(s) overlap a longer one, and are left out"
_ADVICE = "If the tags are right, list them all in --model.label_names."


def _in_order(tags: Collection[str]) -> list[str]:
    """Put `O` first, and the tags of one entity type together."""
    scheme = TagScheme(tags)
    return sorted(tags, key=lambda tag: (tag != scheme.outside, scheme.parts(tag).label, tag))


def _require_one_scheme(places: Mapping[str, str]) -> None:
    """Raise if a tag is a misspelling of the others' scheme, since its entities would fall apart."""
    scheme = TagScheme(places)
    labels = {parts.label.casefold() for parts in scheme.lettered.values()}
    for tag, place in places.items():
        if tag == scheme.outside or tag in scheme.lettered or not scheme.lettered:
            continue
        parts = tag_parts(tag)
        if tag == "0" or tag.casefold() in labels or (parts and parts.label.casefold() in labels):
            example = next(iter(scheme.lettered))
            raise DataError(f"{place}: the tag {tag!r} is not spelled like {example!r}. Mend it. {_ADVICE}")


def _require_sentences(summary: Summary) -> None:
    if summary.rows > 1 and summary.labels.total() == summary.rows and "O" in summary.labels:
        raise DataError(
            f"{summary.label_places['O']}: every training text is one word. Give whole sentences: as CoNLL, as lists "
            f"of words, or with a column sentence_id. {_ADVICE}"
        )


def _are_spans(items: list[Any], has_words: bool) -> bool:
    """Return whether a cell lists spans rather than tags. Beside a running text, an empty list has no spans."""
    if not items:
        return not has_words
    return any(isinstance(item, list | tuple | dict) for item in items)


class TagLabels(NamedLabels):
    """A parsed record's `cell` is None if it had tags, and otherwise its `TaggedSpans`.

    Attributes:
        keeps_outer_spans: Whether a span that overlaps a longer one is left out. If not, its row is a bad row.
        splitting: How a text with spans is split into words.
    """

    kind = "tags"
    long_input_choices = ("windows",)  # They are cut between words, by the data module's own `encode`.
    noun = "tag"

    def __init__(self, entries: CachedSplits, listed_labels: ListedLabels, keeps_outer_spans: bool = False) -> None:
        super().__init__(entries, listed_labels)
        self.keeps_outer_spans = keeps_outer_spans
        self.splitting = WordSplitting()

    def order_names(self, summary: Summary, declared: Sequence[str]) -> list[str]:
        places = summary.label_places
        if not declared and len(places) > 1 and all(tag.isdecimal() for tag in places):
            first_place = next(iter(places.values()))
            raise DataError(
                f"{first_place}: the tags are numbers, which do not say where an entity "
                "begins. Give their names in order, as in --model.label_names '[O, B-PER, I-PER]'."
            )
        names = super().order_names(summary, declared)
        if names == declared:
            return names
        _require_one_scheme(places)
        _require_sentences(summary)
        return _in_order({*names, *self._further_positions(names)})

    def _further_positions(self, names: list[str]) -> list[str]:
        """Return the tags of val and test that only give another position in an entity that the training data has."""
        scored_tags: set[str] = set()
        for split in ("val", "test"):
            with suppress(DataError):  # Loading the split reports that.
                scored_tags.update(self.source_summary(split).label_places)
        scheme = TagScheme({*names, *scored_tags})
        known_labels = {scheme.parts(name).label for name in names}
        return [tag for tag in scheme.lettered if scheme.parts(tag).label in known_labels]

    def new_names(self, places: Mapping[str, str]) -> list[str]:
        """Leave out the tags that are not spelled in the model's scheme, since their entities would fall apart."""
        new_tags = super().new_names(places)
        if not TagScheme(self.names).lettered:
            return new_tags
        return [tag for tag in new_tags if tag in TagScheme([*self.names, tag]).lettered]

    def parse(self, record: Record) -> Record:
        if record.cell is None:
            raise BadRowError("it has no tags (a text without entities has an empty list)")
        items = as_list(record.cell)
        if items is None:
            items = cell_text(record.cell).split()
        text = str(record.input)
        if _are_spans(items, has_words=record.words is not None):
            words = record.words or self.splitting.split(text)
            tagged = spans_to_tags(items, text, words, self.keeps_outer_spans)
            return record._replace(targets=self.clean(tagged.tags, record.place), words=tagged.words, cell=tagged)

        words = record.words or [match.span() for match in re.finditer(r"\S+", text)]
        if len(items) != len(words):
            raise BadRowError(f"{len(items):,} tag(s) for {len(words):,} word(s)")
        tags = self.clean(map(cell_text, items), record.place)
        if "" in tags:
            raise BadRowError(f"word {tags.index('') + 1} has no tag")
        if len(words) == len(text) and " " in text:  # Each character has a tag, and a space is no word.
            kept = [index for index, character in enumerate(text) if character != " "]
            words = [words[index] for index in kept]
            tags = tuple(tags[index] for index in kept)
        return record._replace(targets=tags, words=words, cell=None)

    def count(self, record: Record, summary: Summary) -> None:
        super().count(record, summary)
        if record.cell is None:
            return
        summary.note(_CUT, len(record.cell.prefixes) + len(record.cell.suffixes))
        summary.note(_DROPPED, record.cell.dropped)
        # Spans of one word give no I- tag. The head needs one all the same, since a later span may be longer.
        for tag in record.targets:
            if tag.startswith("B-"):
                summary.label_places.setdefault(f"I-{tag[2:]}", record.place)

    def absent_names(self, split: Split) -> list[str]:
        """Return the tags of the entity types that a split lacks. One tag of a type stands for all of them."""
        scheme = TagScheme(self.names)
        present_labels = {scheme.parts(tag).label for tag in self.counts(split.summary)}
        return [tag for tag in self.names if scheme.parts(tag).label not in present_labels]

    def training_warnings(self, train: Split) -> list[str]:
        warnings = super().training_warnings(train)
        scheme = TagScheme(self.names)
        plain_tags = [tag for tag in self.names if tag != scheme.outside and tag not in scheme.lettered]
        if plain_tags and scheme.lettered and scheme.outside:
            warnings.append(
                f"{listed(plain_tags)} have no prefix such as B-, so a run of each is taken for one entity."
            )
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
        words = counted(summary.labels.total(), "word")
        windows = counted(summary.input_lengths.total(), "window")
        yield f"{counted(summary.rows, 'row')}, {words}, in {windows}"
        yield f"window tokens: {percentiles(summary.input_lengths)}; none is truncated"
