"""CoNLL: a word a line, in any number of columns, and an empty line after each sentence. CoNLL-U too."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

from datamodules.errors import DataError
from datamodules.sources.layouts.base import Layout
from datamodules.sources.roles import Role
from datamodules.sources.table import Row

_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes")
_TAG = re.compile(r"O|[BIESLU]-\S+")
_COMMENT = re.compile(r"# ?(\w[\w.]* ?= |newdoc|newpar)")
_CONLL_U_COLUMNS = 10
Sentence = list[tuple[int, list[str]]]
"""The number and the cells of each line."""


def _are_tags(cells: list[str]) -> bool:
    return sum(bool(_TAG.fullmatch(cell)) for cell in cells) > len(cells) / 2


class Conll(Layout):
    """The word is in the first column, or after a word number. The tag is in the last of BIO tags, if any has them."""

    @cached_property
    def _has_tabs(self) -> bool:
        return 2 * self.head.count("\t") > self.head.strip().count("\n") / 2

    def _cells(self, line: str) -> list[str]:
        if self._has_tabs and "\t" in line:
            return [cell.strip(" ") for cell in line.rstrip(" \t\r\n").split("\t")]
        return re.findall(r"[^ \t\r\n]+", line)

    def _sentences(self, lines: Iterable[str]) -> Iterator[Sentence]:
        sentence: Sentence = []
        for number, line in enumerate(lines, 1):
            cells = self._cells(line)
            if not line.strip() or cells[0] == "-DOCSTART-":
                yield from [sentence] if sentence else []
                sentence = []
            elif not (_COMMENT.match(line) and not sentence) and not (number == 1 and self._is_header(cells)):
                sentence.append((number, cells))
        yield from [sentence] if sentence else []

    def _is_header(self, cells: list[str]) -> bool:
        return all(any(map(role.answers_to, cells)) for role in self.roles) and not _TAG.fullmatch(cells[-1])

    @cached_property
    def _sample(self) -> list[Sentence]:
        return list(self._sentences(re.split(r"\r\n?|\n", self.head)))

    @cached_property
    def _width(self) -> int:
        widths = Counter(len(cells) for sentence in self._sample for _, cells in sentence)
        return max(widths, key=widths.__getitem__, default=0)

    def recognised(self) -> str | None:
        if not (self.target and self.target.holds == "tags" and self._width):
            return None
        lines = [cells for sentence in self._sample for _, cells in sentence]
        words = [cells for cells in lines if len(cells) == self._width > 1 and not re.search(r' |^[\[{]"', cells[0])]
        is_tagged = _are_tags([cells[-1] for cells in words])
        # Prose to predict for has empty lines too, and so has JSON Lines.
        has_sentences = len(self._sample) > 1 and (self._has_tabs or not self.target.optional)
        fits = len(words) >= 0.7 * len(lines) and (is_tagged or has_sentences) and "json" not in self.suffix
        return "CoNLL" if fits or self.suffix in _SUFFIXES else None

    def _column(self, role: Role, usual: int) -> int:
        if role.given is None:
            return usual
        if not str(role.given).isdecimal() or int(role.given) >= self._width:
            raise DataError(
                f"{self.file.name} is CoNLL with {self._width} column(s), so {role.option} takes a position from 0 "
                f"to {self._width - 1}, not {role.given!r}."
            )
        return int(role.given)

    @cached_property
    def _is_numbered(self) -> bool:
        return self._width > 2 and all(re.match(r"[01]\b", sentence[0][1][0]) for sentence in self._sample)

    @cached_property
    def _columns(self) -> dict[str, int]:
        assert self.target is not None
        columns = {"input": self._column(self.roles[0], int(self._is_numbered))}
        if self.target.optional:
            return columns
        if self._width < 2:
            raise DataError(f"{self.file.name} has a word a line, and no column of tags.")
        is_universal = self._is_numbered and self._width == _CONLL_U_COLUMNS
        return columns | {"target": self._column(self.target, 3 if is_universal else self._tag_column)}

    @property
    def _tag_column(self) -> int:
        """Notes may follow the tags, as the annotator does in Universal NER."""
        lines = [cells for sentence in self._sample for _, cells in sentence if len(cells) == self._width]
        columns = range(1, self._width)
        return max((at for at in columns if _are_tags([cells[at] for cells in lines])), default=self._width - 1)

    def placed(self) -> str:
        return ", ".join(f"{role} is column {at}" for role, at in self._columns.items())

    def rows(self) -> Iterator[Row]:
        for sentence in self._sentences(self.file.lines()):
            if odd := next((line for line in sentence if len(line[1]) != self._width), None):
                yield Row(odd[0], [], f"{len(odd[1])} column(s) where the other lines have {self._width}")
                continue
            # CoNLL-U numbers a contraction 1-2 before it gives its words, and a word that is left unsaid 8.1.
            words = [cells for _, cells in sentence if not self._is_numbered or cells[0].isdecimal()]
            yield Row(sentence[0][0], {role: [cells[at] for cells in words] for role, at in self._columns.items()})
