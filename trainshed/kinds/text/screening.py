"""A translation is likelier after its own source than after another, unless a file's lines have slipped."""

import numpy as np
import pyarrow as pa

from trainshed.data.prepare.profile import Change
from trainshed.data.stretches import pieces_of
from trainshed.evaluation.comparison import NOISE
from trainshed.evaluation.overlap import corpus_score, sentence_counts
from trainshed.kinds.screening import Arrival, Objection, Screening
from trainshed.kinds.text.evaluation import sentence_pairs

_MOST_SENTENCES = 500
_ENOUGH_TO_JUDGE = 100


class TextScreening(Screening[pa.Table]):
    def sample(self, arrival: Arrival) -> pa.Table:
        new = np.flatnonzero(arrival.rows)
        return sentence_pairs(pieces_of(arrival.source, new[:: len(new) // _MOST_SENTENCES + 1]))

    def objection(self, arrival: Arrival, sample: pa.Table) -> Objection | None:
        if len(sample) < _ENOUGH_TO_JUDGE:
            return None
        slipped = sample.set_column(
            0, "source", sample["source"].take(np.roll(np.arange(len(sample)), len(sample) // 2))
        )
        gains = self.champion.scores(slipped) - self.champion.scores(sample)
        for place, half in (("", gains), (" of the second half", gains[len(gains) // 2 :])):
            is_chance = not half.mean() > NOISE * half.std() / np.sqrt(len(half))
            if is_chance and (not place or half.mean() < gains.mean() / 4):
                fault = f"the targets{place} fit their own sources no better than others"
                return Objection(f"to the champion, {fault}; have lines slipped?", is_explained=False)
        return None

    def summary(self, samples: list[pa.Table]) -> tuple[dict[str, float], dict[str, Change]]:
        pairs = pa.concat_tables(samples)
        pairs = pairs.take(np.arange(0, len(pairs), -(-len(pairs) // _MOST_SENTENCES)))
        texts = list(self.champion.predict(pairs)["translation"]), pairs["target"].to_pylist()
        return {name: corpus_score(name, sentence_counts(name, *texts).sum(axis=0)) for name in ("bleu", "chrf")}, {}
