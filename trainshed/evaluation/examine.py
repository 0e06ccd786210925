"""An exported model's figures and predictions on labelled files, a stretch of rows at a time."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from trainshed.data.source import Source
from trainshed.data.writers import write_rows
from trainshed.evaluation.metrics import METRICS, describe
from trainshed.evaluation.overlap import sentence_counts
from trainshed.exported import ExportedModel
from trainshed.runtime.columns.cells import Cells, texts_of
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.events import Events
from trainshed.runtime.encoding.tokenizer import Tokenizer
from trainshed.runtime.errors import InputError
from trainshed.scoring import add_omitted
from trainshed.training.settings import TASK_METRICS

log = logging.getLogger(__name__)

_MOST_USERS = 10_000


class _RowExam:
    def __init__(self, model: ExportedModel) -> None:
        self._model, self._target = model, model.features.target
        self._blocks: list[dict[str, Floats]] = []  # each row's weight and statistics, which are fewer than its scores
        self._hits: list[pd.DataFrame] = []  # a recommender's relevant pairs

    def take(self, cells: Cells) -> pd.DataFrame:
        features = self._model.features.model_copy()
        features.weight = features.weight if features.weight and cells.has(features.weight) else None
        (labels, weights), scores = features.labels_and_weights(cells), self._model.scores(cells.table)
        is_usable = ~cells.bad & ~np.isnan(labels) & (weights > 0)
        usable = scores[is_usable], labels[is_usable]
        statistics = {name: METRICS[name].statistics(*usable) for name in TASK_METRICS[self._target.task]}
        self._blocks.append(statistics | {"weights": weights[is_usable]})
        if features.has_events:
            user, item = (own.texts.take(own.codes).to_pandas() for own in map(cells.coded, features.categorical))
            self._hits.append(
                pd.DataFrame({"user": user, "item": item})[is_usable & (labels >= self._target.relevant_from)]
            )
        return self._target.predictions(scores)

    def figures(self, blocks: slice = slice(None)) -> dict[str, float]:
        found = {name: np.concatenate([own[name] for own in self._blocks[blocks]]) for name in self._blocks[0]}
        if not (len(weights := found.pop("weights")) and self._target.column):
            return {}
        return {name: METRICS[name].reducer(statistics)(weights) for name, statistics in found.items()}

    def final_figures(self) -> dict[str, float]:
        return (self._ranking() if self._hits else {}) | self.figures()

    def _ranking(self) -> dict[str, float]:
        from trainshed.models.recommender.evaluation import TOP, Trial  # loads torch

        hits = pd.concat(self._hits).dropna()
        users = pd.Index(hits["user"].drop_duplicates().sample(frac=1, random_state=0)[:_MOST_USERS])
        hits, items = hits[hits["user"].isin(users)], pd.Index(hits["item"].unique())
        numbers = [
            (index.get_indexer(hits[name]) + first).astype(np.int32)
            for index, name, first in ((users, "user", 0), (items, "item", 1))
        ]
        wanted = Events.of(numbers[0], numbers[1], np.ones(len(hits)), np.zeros(len(hits), np.int8), len(users))
        found = self._model.predict(pa.table({self._model.features.categorical[0]: pa.array(users, pa.string())}))
        top = np.zeros((len(users), TOP), np.int64)
        top[users.get_indexer(found["user"]), found["rank"] - 1] = items.get_indexer(found["item"].astype(str)) + 1
        return Trial(np.arange(len(users), dtype=np.int32), wanted).figures(top)


class _TextExam:
    def __init__(self, model: ExportedModel) -> None:
        self._model, self._tokenizer = model, Tokenizer.read(model.data)
        self._blocks: list[dict[str, Floats]] = []

    def take(self, cells: Cells) -> pd.DataFrame:
        answers, references = self._model.predict(cells.table), texts_of(cells, "target")
        if len(rows := np.flatnonzero(cells.is_filled("target"))):
            ours, references = answers["translation"].iloc[rows].tolist(), [references[row] for row in rows]
            sums = {name: sentence_counts(name, ours, references).sum(axis=0) for name in ("bleu", "chrf")}
            lengths = np.minimum(
                [len(own) + 1 for own in self._tokenizer.target.encode(references)],
                self._model.origin.recipe.data.max_length,
            )
            self._blocks.append(
                sums | {"cross_entropy": np.array([self._model.scores(cells.table.take(rows)).sum(), lengths.sum()])}
            )
        return answers

    def figures(self, blocks: slice = slice(None)) -> dict[str, float]:
        found, ones = self._blocks[blocks], np.ones(len(self._blocks[blocks]))
        return {
            name: METRICS[name].over(np.array([own[name] for own in found]), ones)(ones)
            for own in found[:1]
            for name in own
        }

    def final_figures(self) -> dict[str, float]:
        return self.figures()


def examine(model: ExportedModel, sources: list[Source], predictions: Path, log_period: int) -> dict[str, float]:
    exam = _TextExam(model) if model.features.translates else _RowExam(model)
    if not (total := sum(source.manifest.rows for source in sources)):
        raise InputError(f"{sources[0].path} has no rows")

    def blocks() -> Iterator[pd.DataFrame]:
        done = 0
        for part in (part for source in sources for part in source.parts()):
            for rows in np.split(np.arange(part.size), range(-done % log_period or log_period, part.size, log_period)):
                with part.cells(rows) as cells:
                    add_omitted(cells, part, model.features)
                    answers = exam.take(cells)
                done += len(rows)
                if done % log_period == 0:
                    log.info(
                        "%s of %s rows; on the last: %s",
                        f"{done:,}",
                        f"{total:,}",
                        describe(exam.figures(slice(-1, None))),
                    )
                yield answers

    with model.in_sequence():
        write_rows(blocks(), predictions)
    if not (figures := exam.final_figures()):
        raise InputError(f"{sources[0].path} has no row with a label")
    return figures
