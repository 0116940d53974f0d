"""Language codes, in the spellings of users, files and tokenizers."""

import re
from dataclasses import dataclass
from typing import Any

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
_ROWS = [entry.split() for entry in _TABLE.split(",")]
_CODE_TOKEN = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")


def _stem(code: str) -> str:
    return re.split(r"[-_]", code.casefold())[0]


@dataclass(frozen=True)
class Language:
    """A language as the user has `given` it in an `option`: `ro`, `ro_RO` or `ron_Latn`."""

    option: str
    given: str

    @property
    def _row(self) -> list[str] | None:
        return next((row for row in _ROWS if _stem(self.given) in map(str.casefold, row)), None)

    @property
    def short(self) -> str:
        """The two-letter code, where it is known."""
        return self._row[0] if self._row else _stem(self.given)

    @property
    def spellings(self) -> tuple[str, ...]:
        """What a file or a column for it may be called, in lower case."""
        return tuple(dict.fromkeys(name.casefold() for name in (self.given, *(self._row or ()))))

    @property
    def others(self) -> tuple[str, ...]:
        return tuple(name.casefold() for row in _ROWS if row != self._row for name in row)

    def is_called(self, tag: str) -> bool:
        """Whether a part of a file's name, such as `ro` or `ro_RO`, stands for this language."""
        regional = re.fullmatch(r"([a-z]{2,3})_[A-Za-z]{2,4}", tag)
        return (regional[1] if regional else tag.casefold()) in self.spellings or tag == self.given

    def english_name(self) -> str:
        """The name in T5's task prefix."""
        if self._row is None:
            known = ", ".join(row[0] for row in _ROWS)
            raise DataError(
                f"{self.option} {self.given} is not a known language. Use one of {known}; "
                "or write the task's prefix yourself with --data.prefix."
            )
        return self._row[2]

    def code_among(self, codes: list[str]) -> str:
        """The tokenizer's own code. It would silently turn any other into the unknown token."""
        matches = [code for code in codes if code.casefold() == self.given.casefold().replace("-", "_")]
        # A region or a script that is given has to match: zh_TW is not zh_CN.
        if not matches and _stem(self.given) == self.given.casefold():
            matches = [code for code in codes if _stem(code) in self.spellings]
        if len(matches) != 1:
            problem = "could be several languages" if matches else "is not a language of this tokenizer"
            raise DataError(f"{self.option} {self.given} {problem}. Use one of: {', '.join(matches or codes)}.")
        return matches[0]


def language_codes(tokenizer: Any) -> list[str]:
    """The codes of a tokenizer that marks languages, such as mBART's and NLLB's."""
    listed = getattr(tokenizer, "lang_code_to_id", None)
    return sorted(listed or filter(_CODE_TOKEN.fullmatch, tokenizer.get_added_vocab()))
