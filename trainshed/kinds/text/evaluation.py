"""Evaluating a translation model, for which the unit is a sentence."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from trainshed.data.prepare.sample import PartRows
from trainshed.evaluation.agreement import check_answers
from trainshed.evaluation.gate import Evidence
from trainshed.evaluation.metrics import Metric, metrics_of
from trainshed.evaluation.overlap import sentence_counts
from trainshed.exported import ExportedModel
from trainshed.kinds.evaluation import Evaluation, Exam, Findings, HeldOut, Statistics, reduced, untouched
from trainshed.runtime.columns.cells import Cells, texts_of
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.objectives import Goal
from trainshed.runtime.encoding.tokenizer import Tokenizer

_MOST_SENTENCES = 10_000
_SAMPLES = 10
_TRANSLATION = Goal("translation", "translation", ("translation",))
_SURPRISE_SCALE = 1_000  # widens the tolerance, for a sum over a sentence through many layers


def _pairs_in(cells: Cells) -> pa.Table:
    return pa.table({column: texts_of(cells, column) for column in ("source", "target")})


def sentence_pairs(pieces: list[PartRows]) -> pa.Table:
    blocks = []
    for part, rows in pieces:
        with part.cells(rows) as cells:
            blocks.append(_pairs_in(cells))
    return pa.concat_tables(blocks)


def _statistics(
    names: Sequence[str], pairs: pa.Table, translations: list[str], surprises: Floats, lengths: Floats
) -> Statistics:
    references = pairs["target"].to_pylist()
    return {
        name: np.column_stack([surprises, lengths])
        if name == "cross_entropy"
        else sentence_counts(name, translations, references)
        for name in names
    }


class TextExam(Exam):
    def __init__(self, model: ExportedModel) -> None:
        super().__init__(model)
        self._tokenizer = Tokenizer.read(model.data)

    def take(self, cells: Cells) -> pd.DataFrame:
        answers = self.model.predict(cells.table)
        if len(rows := np.flatnonzero(cells.is_filled("target"))):
            pairs = _pairs_in(cells).take(rows)
            sizes = [len(pieces) + 1 for pieces in self._tokenizer.target.encode(pairs["target"].to_pylist())]
            lengths, ours = (
                np.minimum(sizes, self.model.origin.recipe.data.max_length),
                answers["translation"].iloc[rows].tolist(),
            )
            statistics = _statistics(metrics_of(_TRANSLATION), pairs, ours, self.model.scores(pairs), lengths)
            self.blocks.append(({name: values.sum(axis=0)[None] for name, values in statistics.items()}, np.ones(1)))
        return answers


class TextEvaluation(Evaluation):
    exam = TextExam

    def goal(self, features: Features) -> Goal:
        return _TRANSLATION

    def findings(self, test: HeldOut, model: ExportedModel, metric: Metric) -> Findings:
        (chosen, pieces), name = test.raw(_MOST_SENTENCES), metric.name
        pairs, ones = sentence_pairs(pieces), np.ones(len(chosen))
        surprises, sources = model.scores(pairs), pairs["source"].to_pylist()
        check_answers(
            pd.DataFrame({"surprise": surprises}), pd.DataFrame({"surprise": test.scores[chosen]}), _SURPRISE_SCALE
        )
        # Any model's surprise is divided by the challenger's count of pieces, so that vocabularies do not matter.
        lengths = np.minimum(test.data.rows("test").bag_sizes[chosen, 1] + 1, test.recipe.data.max_length)
        translations, is_likelihood = list(model.predict(pairs)["translation"]), name == "cross_entropy"
        ours = _statistics(metrics_of(_TRANSLATION), pairs, translations, surprises, lengths)
        evidence = Evidence(
            labels=ones,
            weights=ones,
            challenger=ours[name],
            constant=_statistics([name], pairs, sources, lengths * np.log(test.data.contents.pieces[1]), lengths)[name],
            units="sentences",
            baseline="an even guess" if is_likelihood else "copying the source",
            metrics=(test_metrics := reduced(ours, ones)),
        )
        if (champion := test.champion) and champion.features.translates:
            theirs = (
                ([], champion.scores(pairs)) if is_likelihood else (list(champion.predict(pairs)["translation"]), ones)
            )
            evidence.champion = _statistics([name], pairs, *theirs, lengths)[name]
            evidence.champion[~untouched(champion, pieces)] = np.nan
        elif champion:
            evidence.champion_fault = "the champion does not translate"
        samples = zip(sources[:_SAMPLES], translations, pairs["target"].to_pylist(), strict=False)
        return Findings(evidence, metric, test_metrics, samples=list(map(list, samples)))
