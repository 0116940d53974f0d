"""Matches language codes, as users, files and tokenizers spell them."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from datamodules.errors import DataError

# ISO 639-1, ISO 639-3 as NLLB has it, and the English name.
_TABLE = """
af afr Afrikaans, ar arb Arabic, az azj Azerbaijani, bg bul Bulgarian, bn ben Bengali, ca cat Catalan,
cs ces Czech, cy cym Welsh, da dan Danish, de deu German, el ell Greek, en eng English, es spa Spanish,
et est Estonian, eu eus Basque, fa pes Persian, fi fin Finnish, fr fra French, ga gle Irish, gl glg Galician,
gu guj Gujarati, he heb Hebrew, hi hin Hindi, hr hrv Croatian, hu hun Hungarian, id ind Indonesian,
is isl Icelandic, it ita Italian, ja jpn Japanese, ka kat Georgian, kk kaz Kazakh, km khm Khmer, ko kor Korean,
lo lao Lao, lt lit Lithuanian, lv lvs Latvian, mk mkd Macedonian, ml mal Malayalam, mn khk Mongolian,
mr mar Marathi, ms zsm Malay, mt mlt Maltese, my mya Burmese, ne npi Nepali, nl nld Dutch, no nob Norwegian,
pl pol Polish, ps pbt Pashto, pt por Portuguese, ro ron Romanian, ru rus Russian, si sin Sinhala, sk slk Slovak,
sl slv Slovenian, sq als Albanian, sr srp Serbian, sv swe Swedish, sw swh Swahili, ta tam Tamil, te tel Telugu,
th tha Thai, tl tgl Tagalog, tr tur Turkish, uk ukr Ukrainian, ur urd Urdu, vi vie Vietnamese, xh xho Xhosa,
zh zho Chinese
"""
_CODE_TOKEN = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")
_CODE_WITH_REGION = re.compile(r"(?P<language>[a-z]{2,3})_[A-Za-z]{2,4}")


class _Names(NamedTuple):
    """The names of one language."""

    two_letters: str
    three_letters: str
    english: str

    def in_lower_case(self) -> list[str]:
        return [name.casefold() for name in self]


_KNOWN_LANGUAGES = [_Names._make(entry.split()) for entry in _TABLE.split(",")]


def _without_region(code: str) -> str:
    """Return a code in lower case, and without its region or script: `ro` for `ro_RO`."""
    return re.split(r"[-_]", code.casefold())[0]


@dataclass(frozen=True)
class Language:
    """A language that the user has named.

    Attributes:
        option: The option that names it, for messages.
        given: What the user wrote, such as `ro`, `ro_RO` or `ron_Latn`.
    """

    option: str
    given: str

    @property
    def _names(self) -> _Names | None:
        """The language's entry in the table, if it has one."""
        code = _without_region(self.given)
        return next((names for names in _KNOWN_LANGUAGES if code in names.in_lower_case()), None)

    @property
    def short(self) -> str:
        """The two-letter code, where it is known."""
        return self._names.two_letters if self._names else _without_region(self.given)

    @property
    def spellings(self) -> tuple[str, ...]:
        """What a file or a column for the language may be called, in lower case."""
        spellings = [self.given.casefold()]
        if self._names:
            spellings += self._names.in_lower_case()
        return tuple(dict.fromkeys(spellings))

    @property
    def others(self) -> tuple[str, ...]:
        """The codes and names of all other known languages, in lower case."""
        spellings = []
        for names in _KNOWN_LANGUAGES:
            if names != self._names:
                spellings += names.in_lower_case()
        return tuple(spellings)

    def is_called(self, tag: str) -> bool:
        """Return whether a part of a file's name, such as `ro` or `ro_RO`, stands for this language."""
        if tag == self.given:
            return True
        match = _CODE_WITH_REGION.fullmatch(tag)
        code = match["language"] if match else tag.casefold()
        return code in self.spellings

    def english_name(self) -> str:
        """Return the name that T5's task prefix uses."""
        if self._names is None:
            known = ", ".join(names.two_letters for names in _KNOWN_LANGUAGES)
            raise DataError(
                f"{self.option} {self.given} is not a known language. Use one of {known}; "
                "or write the task's prefix yourself with --data.prefix."
            )
        return self._names.english

    def code_among(self, codes: list[str]) -> str:
        """Return which of a tokenizer's `codes` is this language. Any other would silently become the unknown token."""
        given = self.given.casefold().replace("-", "_")
        matches = [code for code in codes if code.casefold() == given]
        # A region or a script that is given has to match: zh_TW is not zh_CN.
        has_region = "_" in given
        if not matches and not has_region:
            matches = [code for code in codes if _without_region(code) in self.spellings]
        if len(matches) > 1:
            raise DataError(f"{self.option} {self.given} could be several languages. Use one of: {', '.join(matches)}.")
        if not matches:
            raise DataError(
                f"{self.option} {self.given} is not a language of this tokenizer. Use one of: {', '.join(codes)}."
            )
        return matches[0]


def language_codes(tokenizer: Any) -> list[str]:
    """Return the codes of a tokenizer that marks languages, as mBART's and NLLB's do."""
    ids_by_code = getattr(tokenizer, "lang_code_to_id", None)
    if ids_by_code:
        return sorted(ids_by_code)
    return sorted(token for token in tokenizer.get_added_vocab() if _CODE_TOKEN.fullmatch(token))
