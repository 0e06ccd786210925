"""sacreBLEU's BLEU and chrF with its defaults, by way of each sentence's counts, as its own bootstrap takes them."""

from functools import cache
from typing import Any

import numpy as np

from trainshed.runtime.encoding.objectives import Floats


@cache
def _metric(name: str) -> Any:
    import sacrebleu  # no other family needs it

    return sacrebleu.BLEU(force=True) if name == "bleu" else sacrebleu.CHRF()


def sentence_counts(name: str, translations: list[str], references: list[str]) -> Floats:
    return np.array(_metric(name)._extract_corpus_statistics(translations, [references]), np.float64)


def corpus_score(name: str, sums: Floats) -> float:
    return float(_metric(name)._compute_score_from_stats(sums.tolist()).score)
