"""The gate's evidence for a translation model, in which the unit is a sentence, and the check of a new file."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from trainshed.data.prepare.sample import Piece
from trainshed.evaluation.gate import Evidence
from trainshed.evaluation.metrics import METRICS, Metric
from trainshed.evaluation.overlap import corpus_score, sentence_counts
from trainshed.evaluation.screening import NOISE
from trainshed.exported import ExportedModel
from trainshed.runs.job import Job
from trainshed.runtime.columns.cells import Cells, texts_of
from trainshed.runtime.columns.notation import Floats
from trainshed.tasks.judgement import CHECKED_THROUGH_MLFLOW, Judgement, verdict_on
from trainshed.tracking.packaging import ExportMismatch, check_answers, plain_frame, predict_through_mlflow
from trainshed.training.settings import TASK_METRICS

_MOST_SENTENCES = 10_000
_SAMPLES = 10
_ENOUGH_TO_JUDGE = 100
_SURPRISE_SCALE = 1_000  # widens the tolerance, for a sum over a sentence through many layers


def sentence_pairs(pieces: list[Piece]) -> pa.Table:
    blocks = []
    for part, rows in pieces:
        with part.cells(rows) as cells:
            blocks.append(pa.table({column: texts_of(cells, column) for column in ("source", "target")}))
    return pa.concat_tables(blocks)


@dataclass
class TextTest:
    job: Job

    def __post_init__(self) -> None:
        self.chosen, self.pieces = self.job.raw_test_rows(_MOST_SENTENCES)
        self.pairs = sentence_pairs(self.pieces)
        self._sources, self._references = (texts_of(Cells(self.pairs), column) for column in ("source", "target"))
        # Any model's surprise is divided by the challenger's count of pieces, so that vocabularies do not matter.
        self._lengths = np.minimum(
            self.job.data.rows("test").bag_sizes[self.chosen, 1] + 1, self.job.recipe.data.max_length
        )

    def _statistics(self, names: tuple[str, ...], translations: list[str], surprises: Floats) -> dict[str, Floats]:
        return {
            name: np.column_stack([surprises, self._lengths])
            if name == "cross_entropy"
            else sentence_counts(name, translations, self._references)
            for name in names
        }

    def translations(self, model: ExportedModel) -> list[str]:
        return list(model.predict(self.pairs)["translation"])

    def samples(self, translations: list[str]) -> list[list[str]]:
        return list(map(list, zip(self._sources[:_SAMPLES], translations, self._references, strict=False)))

    def _of(self, model: ExportedModel, metric: str) -> Floats:
        if metric == "cross_entropy":
            return self._statistics((metric,), [], model.scores(self.pairs))[metric]
        return self._statistics((metric,), self.translations(model), np.zeros(0))[metric]

    def evidence(self, translations: list[str], surprises: Floats, metric: str) -> Evidence:
        ours, ones = self._statistics(TASK_METRICS["translation"], translations, surprises), np.ones(len(self.chosen))
        blind = self._lengths * np.log(self.job.data.contents.pieces[1])
        evidence = Evidence(
            labels=ones,
            weights=ones,
            challenger=ours[metric],
            constant=self._statistics((metric,), self._sources, blind)[metric],
            units="sentences",
            baseline="an even guess" if metric == "cross_entropy" else "copying the source",
            figures={name: METRICS[name].over(counts, ones)(ones) for name, counts in ours.items()},
        )
        if (champion := self.job.intake.champion) and champion.features.translates:
            evidence.champion = self._of(champion, metric)
            is_fair = [champion.lineage.untouched(part.source, part.span)[rows] for part, rows in self.pieces]
            evidence.champion[~np.concatenate(is_fair)] = np.nan
        elif champion:
            evidence.champion_fault = "the champion does not translate"
        return evidence


def judge_by_sentence(job: Job, model: ExportedModel, metric: Metric) -> Judgement:
    surprises = model.scores((test := TextTest(job)).pairs)
    ours, theirs = (pd.DataFrame({"surprise": own}) for own in (surprises, job.test_scores()[test.chosen]))
    check_answers(ours, theirs, _SURPRISE_SCALE)
    frame = plain_frame(test.pairs[:CHECKED_THROUGH_MLFLOW], model.features)
    if not predict_through_mlflow(model.folder, frame).equals(model.predict(frame)):
        raise ExportMismatch("the model translates differently once MLflow has loaded it")
    translations = test.translations(model)
    evidence = test.evidence(translations, surprises, metric.name)
    verdict = verdict_on(evidence, metric, job, model)
    return Judgement(test_metrics=evidence.figures or {}, verdict=verdict, samples=test.samples(translations))


def overlap_figures(model: ExportedModel, blocks: list[pa.Table], most: int) -> dict[str, float]:
    pairs = pa.concat_tables(blocks)
    pairs = pairs.take(np.arange(0, len(pairs), -(-len(pairs) // most)))
    texts = list(model.predict(pairs)["translation"]), pairs["target"].to_pylist()
    return {name: corpus_score(name, sentence_counts(name, *texts).sum(axis=0)) for name in ("bleu", "chrf")}


def misalignment(champion: ExportedModel, pairs: pa.Table) -> str | None:
    """A translation is likelier after its own source than after its neighbour's, unless the lines have slipped."""
    if len(pairs) < _ENOUGH_TO_JUDGE:
        return None
    slipped = pairs.set_column(0, "source", pairs["source"].take(np.roll(np.arange(len(pairs)), len(pairs) // 2)))
    gains = champion.scores(slipped) - champion.scores(pairs)
    for place, half in (("", gains), (" of the second half", gains[len(gains) // 2 :])):
        if not half.mean() > NOISE * half.std() / np.sqrt(len(half)) and (not place or half.mean() < gains.mean() / 4):
            return (
                f"to the champion, the targets{place} fit their own sources no better than others; have lines slipped?"
            )
    return None
