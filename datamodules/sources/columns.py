"""Choosing the columns that a task needs: by the user's options, by usual names, then by position."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from datamodules.errors import ColumnError, DataError
from datamodules.sources.roles import NUMBER, Role, is_id_name, listed, normal_name, repeats

# 17, wq-017, "Q 17", a UUID, or a date with its time.
_CODE = re.compile(r"\S*\d\S*|[^\W\d]{1,3}\.? #?\d+|[\d/.-]+,? [\d:.+Z-]+( ?[AP]M)?")
_NO_WORDS = re.compile(r"[\W\deE]+")  # Such as a list of scores.


@dataclass
class Columns:
    """A table's header, or None, and the first `values` of each column. `chosen` has each role's position."""

    file: str
    names: list[str] | None
    values: list[list[str]]
    chosen: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def label(self, position: int) -> str:
        return repr(self._name(position)) if self._name(position).strip() else f"column {position}"

    def _name(self, position: int) -> str:
        return self.names[position] if self.names else ""

    def error(self, problem: str, role: Role, kind: type[DataError] = DataError) -> DataError:
        have = f"It has no header and {len(self.values)} column(s)"
        have = f"Its columns are {listed(self.names)}" if self.names else have
        hint = " If it should have more, give --data.delimiter." if len(self.values) == 1 else ""
        return kind(f"{self.file}: {problem}. {have}; name one, or its position from 0, with {role.option}.{hint}")

    def _either(self, role: Role, positions: Sequence[int]) -> DataError:
        return self.error(f"the {role.name} could be {' or '.join(map(self.label, positions[:4]))}", role)

    # What a column holds.

    def _cells(self, position: int) -> list[str]:
        return [value.strip() for value in self.values[position] if value.strip()]

    def _all(self, position: int, pattern: re.Pattern[str]) -> bool:
        return bool(cells := self._cells(position)) and all(map(pattern.fullmatch, cells))

    def _holds_words(self, position: int) -> bool:
        return bool(cells := self._cells(position)) and all(len(cell.split()) == 1 and len(cell) < 40 for cell in cells)

    def _holds_sentences(self, position: int) -> bool:
        return sum(len(cell.split()) >= 3 for cell in self._cells(position)) > 0.7 * len(self._cells(position))

    def looks_like_label(self, position: int) -> bool:
        """Whether a column holds single words or numbers, while another holds sentences."""
        return self._holds_words(position) and any(map(self._holds_sentences, range(len(self.values))))

    def _size(self, position: int) -> int:
        return sum(map(len, self.values[position]))

    def _free(self) -> list[int]:
        taken = self.chosen.values()
        return [at for at in range(len(self.values)) if at not in taken and (self._cells(at) or self._name(at).strip())]

    # Choosing.

    def choose(self, roles: Sequence[Role]) -> None:
        """Fill `chosen`, or stop where more than one reading is likely."""
        needed = [role for role in roles if not role.optional]
        lone = len(self.values) == 1 and len(needed) == 1 and self.names is None
        for role in roles:
            if role.given is not None and not lone:
                self.chosen |= {} if (at := self.position(role, role.given)) is None else {role.name: at}
        for role in roles:
            if role.given is None:
                self._by_name(role)
        if missing := [role for role in needed if role.name not in self.chosen]:
            self._by_position(missing, [role for role in roles if role.optional and role.given is None])
            if roles[0] in missing and roles[-1].classes and (roles[-1] in missing or roles[-1].optional):
                self._allow_label_first()
        self._check_input(roles[0], guessed=roles[0] in missing, writes_text=len(needed) > 1 and not roles[-1].classes)
        self._note_unused(needed)

    def _note_unused(self, roles: Sequence[Role]) -> None:
        """Name a column that seems to belong to a chosen one; or else, where we chose, any column of sentences."""
        filled = [at for at in self._free() if self._cells(at)]
        for role in roles:
            names, advice = role.partners
            if partners := [at for at in filled if normal_name(self._name(at)).rpartition(".")[2] in names]:
                read, unread = self.label(self.chosen[role.name]), self.label(partners[0])
                self.warnings.append(f"{self.file}: only {read} is read, and not {unread}. {advice}")
        if self.warnings or not self.names or all(role.given is not None for role in roles):
            return
        others = {name for role in roles for name in role.foreign}
        for at in filled:
            is_text = self._holds_sentences(at) and not self._all(at, _NO_WORDS)
            if is_text and others.isdisjoint(re.split(r"[_.]", normal_name(self._name(at)))):
                options = " and ".join(role.option for role in roles)
                self.warnings.append(
                    f"{self.file}: the text in {self.label(at)} is not used. If that is meant, give {options}."
                )
                return

    def position(self, role: Role, given: str | int) -> int | None:
        """Of the column that the user gave, which only an optional role may lack."""
        positions = range(len(self.names or ()))
        exact = [at for at in positions if self._name(at) == given]
        alike = [at for at in positions if normal_name(self._name(at)) == normal_name(str(given))]
        # A header such as 2020 arrives from the command line as a number.
        matches = (exact or alike) if isinstance(given, str) or given >= len(self.values) else []
        if len(matches) > 1:
            raise self.error(f"{len(matches)} columns are named {given!r}", role)
        if not matches and str(given).isdecimal() and int(given) < len(self.values):
            matches = [int(given)]
        if matches and matches[0] in self.chosen.values():
            raise self.error(f"{self.label(matches[0])} is given for two purposes", role)
        if not matches and not role.optional:
            raise self.error(f"there is no column {given!r}", role, ColumnError)
        return matches[0] if matches else None

    def _by_name(self, role: Role) -> None:
        ranks = {at: rank for at in self._free() if (rank := role.rank(self._name(at))) is not None}
        if role.words:  # "id" and "no" are also the codes of Indonesian and Norwegian.
            ranks = {
                at: rank for at, rank in ranks.items() if not (is_id_name(self._name(at)) and self._all(at, _CODE))
            }
        best = [at for at, rank in ranks.items() if rank == min(ranks.values())]
        best = [at for at in best if self._cells(at)] or best
        if len(best) > 1:
            raise self._either(role, best)
        if best:
            self.chosen[role.name] = best[0]

    def _is_id(self, position: int, following: int) -> bool:
        cells = self._cells(position)
        if self._all(position, _CODE):
            return not repeats(cells)
        return self._holds_words(position) and len(set(cells)) == len(cells) and self._holds_sentences(following)

    def _by_position(self, missing: list[Role], optional: list[Role]) -> None:
        free = self._free()
        while free and (
            (self.names and is_id_name(self._name(free[0])))
            or (len(free) > len(missing) and free[0] <= self.chosen.get("input", free[0]) and self._is_id(*free[:2]))
        ):
            free.pop(0)
        if len(free) < len(missing):
            raise self.error(f"found no column for the {missing[len(free)].name}", missing[len(free)], ColumnError)
        spare = free[len(missing) :]
        if spare and any(not name.startswith("flag") for name in self.chosen):
            raise self._either(missing[0], free)
        for role, position in zip(missing, free, strict=False):
            if normal_name(self._name(position)).rpartition(".")[2] in role.foreign:
                side = "source" if role.name == "input" else "target"
                raise self.error(f"{self.label(position)} is not --data.{side}_lang", role)
            # A second id may stand before the target, as in Tatoeba's export of pairs.
            if spare and role.name == "target" and not role.classes and self._all(position, NUMBER):
                raise self._either(role, [position, *spare])
        if self.names and spare and len(missing) > 1:
            first, second, third = map(self.label, free[:3])
            self.warnings.append(
                f"{self.file}: took {first} and {second} by their position, and not {third}. Check that."
            )
        unplaced = missing + [role for role in optional if role.name not in self.chosen and len(free) == 2]
        self.chosen.update({role.name: position for role, position in zip(unplaced, free, strict=False)})

    def _allow_label_first(self) -> None:
        """Short values that repeat, before the only column of texts, are the labels."""
        first, second = self.chosen["input"], self.chosen.get("target")
        if second is None or any(map(self._holds_sentences, [first, *self._free()])):
            return
        if repeats(self._cells(first)) and self._holds_sentences(second) and not repeats(self._cells(second)):
            self.chosen.update(input=second, target=first)

    def _check_input(self, role: Role, guessed: bool, writes_text: bool) -> None:
        """An input that was chosen on weak grounds has to look like one."""
        position = self.chosen["input"]
        others = [at for at in range(len(self.values)) if at != position]
        # "source" is as often where a text came from.
        if not guessed and (role.given is not None or normal_name(self._name(position)) not in ("source", "src")):
            return
        others = others if guessed else self._free()
        cells = self._cells(position)
        texts = [at for at in others if self._holds_sentences(at)]
        # Distinct words beside sentences may be a dictionary, where the task is to write text.
        suspect = len(set(cells)) < len(cells) or self._all(position, _CODE) or not (writes_text and guessed)
        ours = self.label(position)
        if texts and self._holds_words(position) and suspect:
            looks = f"it looks like a label or an id, and {self.label(texts[0])} like text"
            raise self.error(f"{ours} would be the input, but {looks}", role)
        if guessed and repeats(cells) and any(not repeats(self._cells(at)) for at in self.chosen.values()):
            raise self.error(f"{ours} would be the input, but it repeats like a label or an id", role)
        if longer := [at for at in self._free() if self.names and self._size(at) > 2 * self._size(position)]:
            more = f"{self.label(longer[0])} holds more text"
            self.warnings.append(f"{self.file}: the input is {ours}, though {more}. {role.option} chooses.")
