"""Reads CoNLL and CoNLL-U: a word on each line, in any number of columns, and an empty line after each sentence."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from statistics import mode
from typing import NamedTuple

from datamodules.errors import DataError
from datamodules.sources.dialects import DELIMITERS
from datamodules.sources.layouts.base import Layout
from datamodules.sources.layouts.word_rows import is_sentence_id
from datamodules.sources.roles import Role
from datamodules.sources.table import Row

_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes")
_TAG = re.compile(r"[Oo]|[BIMESLUWbimesluw][-_]\S+|\S+[-_][BI]")
_PHRASE_TAG = re.compile(r"[BIES]-(NP|VP|PP)")
_COMMENT = re.compile(r"# ?(\w[\w.]* ?= |newdoc|newpar)")
_NEW_DOCUMENT = re.compile(r"# ?newdoc")
_SPACED_CELL = re.compile(r"[^ \t\r\n]+")
_PHRASE_OR_JSON = re.compile(r' |^[\[{]"')
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")
_FIRST_WORD_NUMBER = re.compile(r"[01]\b")
_CONLL_U_WIDTH = 10
_CONLL_U_TAG_COLUMN = 3

Lines = dict[int, list[str]]
"""The cells of each line of a sentence, by the line's number."""


class Sentence(NamedTuple):
    """The lines of one sentence, and whether a `-DOCSTART-` or a `# newdoc` stands before it."""

    lines: Lines
    begins_document: bool


def _are_tags(cells: list[str]) -> bool:
    """Return whether most of the cells are BIO tags."""
    tag_count = sum(1 for cell in cells if _TAG.fullmatch(cell))
    return tag_count > len(cells) / 2


def _lines_in_entities(tags: list[str]) -> set[int]:
    return {number for number, tag in enumerate(tags) if tag.upper() != "O" and _TAG.fullmatch(tag)}


class Conll(Layout):
    """Takes the word from the first column, or from the second after a word number.

    The tag is in the outer column of BIO tags or, if no column has those, in the last of all.
    """

    def recognised(self) -> str | None:
        if self.target is None or self.target.holds != "tags" or not self._sample_lines:
            return None
        if self.suffix in _SUFFIXES or (self._is_numbered and self._width == _CONLL_U_WIDTH and self._has_tabs):
            return "CoNLL"
        first_cells = self._split(self._first_line)
        is_table = len(first_cells) > 2 and self.roles[0].answers_to_any(first_cells) and len(self._sample) == 1
        has_sentence_ids = is_table and any(map(is_sentence_id, first_cells))
        if "json" in self.suffix or has_sentence_ids or self._has_cells_of_tags():
            return None
        word_lines = [cells for cells in self._sample_lines if self._is_word_line(cells)]
        if len(word_lines) < 0.7 * len(self._sample_lines):
            return None
        is_tagged = _are_tags([cells[-1] for cells in word_lines])
        # Prose to predict for has empty lines too, and so has JSON Lines.
        has_sentences = len(self._sample) > 1 and (self._has_tabs or not self.target.optional)
        return "CoNLL" if is_tagged or has_sentences else None

    def column_choice(self) -> str:
        return ", ".join(f"{role} is column {position}" for role, position in self._positions.items())

    def rows(self) -> Iterator[Row]:
        """Yield a row for each sentence. A document is a group, named by its number and its first sentence."""
        document_count = 0
        group = ""
        for sentence in self._sentences(self.file.lines()):
            row = self._row(sentence.lines)
            if sentence.begins_document:
                document_count += 1
                words = row.cells["input"] if isinstance(row.cells, dict) else []
                group = " ".join([str(document_count), *words])
            yield row._replace(group=group)

    def _has_cells_of_tags(self) -> bool:
        """Return whether the file is a table with a sentence on each line, as in `in Oslo,O B-LOC`.

        Where the sentences are equally long, its spaces would pass for those between CoNLL's columns.
        """
        if self._has_tabs:
            return False
        lines = [" ".join(cells) for cells in self._sample_lines]
        for delimiter in DELIMITERS:
            if all(delimiter in line for line in lines):
                last_cells = [line.rpartition(delimiter)[2].strip('" ') for line in lines]
                if _are_tags(" ".join(last_cells).split()):
                    return True
        return False

    def _row(self, sentence: Lines) -> Row:
        for number, cells in sentence.items():
            if len(cells) != self._width:
                return Row(number, [], f"{len(cells)} column(s) where the other lines have {self._width}")
        word_lines = list(sentence.values())
        if self._is_numbered:
            # CoNLL-U numbers a contraction 1-2 before it gives its words, and a word that is left unsaid 8.1.
            word_lines = [cells for cells in word_lines if cells[0].isdecimal()]
        columns = {}
        for role, position in self._positions.items():
            columns[role] = [cells[position] for cells in word_lines]
        first_line = next(iter(sentence))
        return Row(first_line, columns)

    def _sentences(self, lines: Iterable[str]) -> Iterator[Sentence]:
        sentence: Lines = {}
        begins_document = False
        for number, line in enumerate(lines, 1):
            cells = self._split(line)
            if not line.strip() or cells[0] == "-DOCSTART-":
                if sentence:
                    yield Sentence(sentence, begins_document)
                    begins_document = False
                sentence = {}
                if line.strip():
                    begins_document = True
                continue
            if line.startswith("#") and self._is_comment(line, cells):
                if _NEW_DOCUMENT.match(line):
                    begins_document = True
                continue
            if number == 1 and self._is_header(cells):
                continue
            sentence[number] = cells
        if sentence:
            yield Sentence(sentence, begins_document)

    def _split(self, line: str) -> list[str]:
        if self._has_tabs and "\t" in line:
            cells = line.rstrip(" \t\r\n").split("\t")
            # A file with a tag for each character has lines for the spaces too.
            return [cell if cell == " " else cell.strip(" ") for cell in cells]
        return _SPACED_CELL.findall(line)

    def _is_comment(self, line: str, cells: list[str]) -> bool:
        """Return whether a line that begins with # is a comment. A hashtag has the cells of any other word."""
        others = self._plain_lines
        if _COMMENT.match(line) or (others and all(_WORD_NUMBER.fullmatch(other[0]) for other in others)):
            return True
        if len(cells) == 1 and cells[0].strip("#") and " " not in cells[0] and "=" not in cells[0]:
            return False
        if len(cells) != self._width:
            return True
        return any(not _TAG.fullmatch(cells[position]) for position in self._columns_of_tags)

    def _is_header(self, cells: list[str]) -> bool:
        return all(role.answers_to_any(cells) for role in self.roles) and not _TAG.fullmatch(cells[-1])

    def _is_word_line(self, cells: list[str]) -> bool:
        return self._width > 1 and len(cells) == self._width and not _PHRASE_OR_JSON.search(cells[0])

    @property
    def _first_line(self) -> str:
        return re.split(r"[\r\n]", self.head, maxsplit=1)[0]

    @cached_property
    def _has_tabs(self) -> bool:
        line_breaks = self.head.strip().count("\n")
        return self.head.count("\t") > line_breaks / 4

    @cached_property
    def _sample(self) -> list[Lines]:
        """The sentences at the start of the file."""
        return [sentence.lines for sentence in self._sentences(re.split(r"\r\n?|\n", self.head))]

    @cached_property
    def _sample_lines(self) -> list[list[str]]:
        """The cells of each line of those sentences."""
        return [cells for sentence in self._sample for cells in sentence.values()]

    @cached_property
    def _plain_lines(self) -> list[list[str]]:
        """The cells of each line at the start of the file that cannot be a comment."""
        lines = re.split(r"\r\n?|\n", self.head)
        return [self._split(line) for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-"))]

    @cached_property
    def _width(self) -> int:
        """The usual number of cells in a line."""
        return mode(len(cells) for cells in self._plain_lines) if self._plain_lines else 2

    @cached_property
    def _columns_of_tags(self) -> dict[int, list[str]]:
        """The first cells of each column that holds BIO tags, by its position."""
        whole_lines = [cells for cells in self._plain_lines if len(cells) == self._width]
        columns = {position: [cells[position] for cells in whole_lines] for position in range(1, self._width)}
        return {position: cells for position, cells in columns.items() if _are_tags(cells)}

    @cached_property
    def _is_numbered(self) -> bool:
        """Whether the first column counts the words of each sentence."""
        first_lines = [next(iter(sentence.values())) for sentence in self._sample]
        return self._width > 2 and all(_FIRST_WORD_NUMBER.match(cells[0]) for cells in first_lines)

    @cached_property
    def _positions(self) -> dict[str, int]:
        """The column of each role."""
        assert self.target is not None
        word_column = 1 if self._is_numbered else 0
        positions = {"input": self._position(self.roles[0], default=word_column)}
        if self.target.optional:
            return positions
        if self._width < 2:
            raise DataError(f"{self.file.name} has a word a line, and no column of tags.")
        default = self._tag_column() if self.target.given is None else 0
        positions["target"] = self._position(self.target, default)
        return positions

    def _position(self, role: Role, default: int) -> int:
        if role.given is None:
            return default
        if not str(role.given).isdecimal() or int(role.given) >= self._width:
            raise DataError(
                f"{self.file.name} is CoNLL with {self._width} column(s), so {role.option} takes a position from 0 "
                f"to {self._width - 1}, not {role.given!r}."
            )
        return int(role.given)

    def _tag_column(self) -> int:
        """Return the column of the tags. Notes may follow it, such as the annotator's name in Universal NER."""
        if self._is_numbered and self._width == _CONLL_U_WIDTH:
            return _CONLL_U_TAG_COLUMN
        columns = self._columns_of_tags
        if not columns:
            return self._width - 1
        # CoNLL-2003 has the phrases of the syntax before its entities.
        of_entities = {
            position: tags for position, tags in columns.items() if not any(map(_PHRASE_TAG.fullmatch, tags))
        }
        if len(of_entities) < 2:
            return max(of_entities or columns)
        in_entities = {position: _lines_in_entities(tags) for position, tags in of_entities.items()}
        in_any_entity = set().union(*in_entities.values())
        outer = [position for position, lines in in_entities.items() if lines == in_any_entity]
        if not outer:
            positions = " and ".join(map(str, of_entities))
            raise DataError(
                f"{self.file.name}: the columns {positions} both hold tags, and neither contains the other's entities. "
                "Give one of those positions as --data.target_column."
            )
        return max(outer)
