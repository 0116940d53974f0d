"""Google's ROUGE, which ours is compared with."""

from rouge_score.rouge_scorer import RougeScorer

NAMES = {"rouge_l": "rougeL", "rouge1": "rouge1", "rouge2": "rouge2"}


THEIRS = RougeScorer(NAMES.values(), use_stemmer=True)
