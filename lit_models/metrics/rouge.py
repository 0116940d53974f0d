"""ROUGE. English gets the figures of Google's `rouge-score` with stemming.

That library reads only a to z and digits, and takes `bán cá` for `bàn cờ`. So other languages get words of their own.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import regex

from lit_models.handlers.records import Record
from lit_models.metrics.scorer import Scorer, references

NAMES = ("rouge_l", "rouge1", "rouge2")

_WITHOUT_SPACES = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"(?V1)[{_WITHOUT_SPACES}&&\p{{L}}]\p{{M}}*|[\p{{L}}\p{{N}}\p{{M}}--[{_WITHOUT_SPACES}]]+")
# Common in English, and rare in the other languages that are written in Latin letters.
_ENGLISH_WORDS = {
    "the", "and", "of", "with", "that", "this", "from", "which", "for", "is", "are", "were", "its", "their", "they",
    "his", "she", "you", "been", "when", "what", "who", "not", "into", "than",
}  # fmt: skip
_USED_IN_ENGLISH = regex.compile(
    r"(naïve|café|résumé|cliché|façade|fiancé|déjà|décor|début|élite|entrée|protégé|rôle|jalapeño|piñata)\w*"
    r"|\p{Greek}"  # As a symbol.
)


@cache
def _stemmer() -> Any:
    """Return the library's stemmer with a memory, since stemming is most of the cost of a long text."""
    from nltk.stem.porter import PorterStemmer

    return SimpleNamespace(stem=lru_cache(2**16)(PorterStemmer().stem))


def _english_words(text: str) -> list[str]:
    from rouge_score.tokenize import tokenize

    return tokenize(text, _stemmer())


def _words_of_any_script(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text.casefold()))


def _is_english(reference: str) -> bool:
    """Return whether a to z spell a text, apart from a few loanwords and names in an English sentence."""
    words = _words_of_any_script(reference)
    foreign = sum(not word.isascii() and not _USED_IN_ENGLISH.fullmatch(word) for word in words)
    english = sum(word in _ENGLISH_WORDS for word in words)
    return foreign <= 2 * english and 2 * foreign <= len(words)


def _longest_common_subsequence(predicted: list[str], expected: list[str]) -> int:
    """Return its length, by the bit-parallel method. The library fills a whole table, which is slow for a document."""
    shorter, longer = sorted((predicted, expected), key=len)
    positions: dict[str, int] = {}  # For each word, a bit for every position at which it stands.
    for position, word in enumerate(shorter):
        positions[word] = positions.get(word, 0) | 1 << position
    all_positions = (1 << len(shorter)) - 1
    unmatched = all_positions
    for word in longer:
        matches = unmatched & positions.get(word, 0)
        unmatched = ((unmatched + matches) | (unmatched - matches)) & all_positions
    return len(shorter) - unmatched.bit_count()


@lru_cache(4096)  # A record is scored once for the mean, and once for the samples.
def _against(prediction: str, reference: str) -> dict[str, float]:
    from rouge_score.rouge_scorer import RougeScorer as NgramScorer
    from rouge_score.scoring import fmeasure

    split = _english_words if _is_english(reference) else _words_of_any_script
    predicted = split(prediction)
    expected = split(reference)
    common = _longest_common_subsequence(predicted, expected)
    already_split = SimpleNamespace(tokenize=list)
    ngrams = NgramScorer(["rouge1", "rouge2"], tokenizer=already_split).score(expected, predicted)
    scores = {"rouge_l": fmeasure(precision=common / max(1, len(predicted)), recall=common / max(1, len(expected)))}
    return scores | {name: float(score.fmeasure) for name, score in ngrams.items()}


def rouge_scores(prediction: str, references: Sequence[str]) -> dict[str, float]:
    """Return each F-measure, against the reference that suits it best."""
    by_reference = [_against(prediction, reference) for reference in references]
    return {name: max(scores[name] for scores in by_reference) for name in NAMES}


class RougeScorer(Scorer):
    """Gives the means of `rouge_scores`."""

    names = NAMES

    def numbers(self, record: Record) -> Sequence[float]:
        return list(rouge_scores(record["prediction"], references(record)).values())
