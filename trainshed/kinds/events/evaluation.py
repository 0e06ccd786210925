"""Evaluating a recommender, for which the unit is a user."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from trainshed.evaluation.gate import Evidence
from trainshed.evaluation.metrics import Metric
from trainshed.exported import ExportedModel
from trainshed.kinds.evaluation import Findings, HeldOut, untouched
from trainshed.kinds.table.evaluation import GATE_ROWS, RowExam, TableEvaluation
from trainshed.models.recommender.engine import Popularity
from trainshed.models.recommender.evaluation import TOP, Trial
from trainshed.models.recommender.search import most_popular
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.coded import Coded
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.events import KNOWN, TESTED, Catalogue, Events, Numbering
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.objectives import Goal

_MOST_USERS = 10_000
_EVENTS = Goal("events", "a recommender without labels", ("ranking",))
_RATINGS = Goal("ratings", "a recommender", ("ranking", "numbers"))


@dataclass
class RankingTest:
    """Every model is given the same histories, so that an older one is not blamed for items met since."""

    test: HeldOut

    def __post_init__(self) -> None:
        data = self.test.data
        self._catalogue, self._numbering = Catalogue.read(data.folder), Numbering(data.encoder)
        self._trial = Trial.of(self._catalogue, TESTED, data.encoder.features.target, _MOST_USERS)
        self._history = self._catalogue.events.of_users(self._trial.users).on(KNOWN)
        self.row_users = self._numbering.numbers[data.rows("test").ids[:, 0]]

    def of_model(self, model: ExportedModel) -> dict[str, Floats]:
        history, numbering = self._history, self._numbering
        events = {"place": history.users, "item": numbering.texts("items", history.items), "label": history.labels}
        top = model.ranked(numbering.texts("users", self._trial.users), pa.table(events), TOP)
        return self._trial.by_user(
            numbering.find("items", Coded.of(top.cast(pa.string()))).reshape(-1, TOP).astype(np.int64)
        )

    def of_popularity(self) -> dict[str, Floats]:
        counts = np.bincount(self._catalogue.events.on(KNOWN).items, minlength=len(self._catalogue.items))
        order = Popularity(counts.astype(np.float32), self._catalogue).order
        return self._trial.by_user(most_popular(order, self._history, TOP))

    def of_champion(self, champion: ExportedModel, metric: Metric) -> Floats:
        """NaN for a user with a test event that it trained or stopped on."""
        is_fair = untouched(champion, self.test.raw(len(self.row_users))[1])
        return np.where(
            np.isin(self._trial.users, self.row_users[~is_fair]), np.nan, self.of_model(champion)[metric.name]
        )


class RankingExam(RowExam):
    def __init__(self, model: ExportedModel) -> None:
        super().__init__(model)
        self._hits: list[pd.DataFrame] = []  # the relevant pairs

    def note_labels(self, cells: Cells, labels: Floats) -> None:
        features = self.model.features
        user, item = (ids.texts.take(ids.codes).to_pandas() for ids in map(cells.coded, features.categorical))
        self._hits.append(pd.DataFrame({"user": user, "item": item})[labels >= features.target.relevant_from])

    def final_metrics(self) -> dict[str, float]:
        hits = pd.concat(self._hits).dropna()
        users = pd.Index(hits["user"].drop_duplicates().sample(frac=1, random_state=0)[:_MOST_USERS])
        hits, items = hits[hits["user"].isin(users)], pd.Index(hits["item"].unique())
        numbers = [
            (index.get_indexer(hits[name]) + first).astype(np.int32)
            for index, name, first in ((users, "user", 0), (items, "item", 1))
        ]
        wanted = Events.of(numbers[0], numbers[1], np.ones(len(hits)), np.zeros(len(hits), np.int8), len(users))
        found = self.model.predict(pa.table({self.model.features.categorical[0]: pa.array(users, pa.string())}))
        top = np.zeros((len(users), TOP), np.int64)
        top[users.get_indexer(found["user"]), found["rank"] - 1] = items.get_indexer(found["item"].astype(str)) + 1
        return Trial(np.arange(len(users), dtype=np.int32), wanted).metrics(top) | self.metrics()


class EventsEvaluation(TableEvaluation):
    exam = RankingExam

    def goal(self, features: Features) -> Goal:
        return _RATINGS if features.target.column else _EVENTS

    def findings(self, test: HeldOut, model: ExportedModel, metric: Metric) -> Findings:
        by_row, ranking = super().findings(test, model, metric), RankingTest(test)
        ours, popularity, evidence = ranking.of_model(model), ranking.of_popularity(), by_row.evidence
        evidence.metrics = test_metrics = _means(ours) | by_row.test_metrics
        if metric.name in ours:
            ones = np.ones(len(ours[metric.name]))
            evidence = replace(
                evidence, labels=ones, weights=ones, challenger=ours[metric.name], constant=popularity[metric.name]
            )
            evidence.units, evidence.baseline = "users", "popularity"
            if test.champion and test.champion.features.has_events:
                evidence.champion = ranking.of_champion(test.champion, metric)
            elif test.champion:
                evidence.champion_fault = "the champion is no recommender"
        else:
            evidence, metric = _by_user(evidence, ranking.row_users[test.raw(GATE_ROWS)[0]]), by_row.metric
        return Findings(evidence, metric, test_metrics, popularity=_means(popularity))


def _means(by_user: dict[str, Floats]) -> dict[str, float]:
    return {name: float(values.mean()) if len(values) else np.nan for name, values in by_user.items()}


def _by_user(evidence: Evidence, users: np.ndarray) -> Evidence:
    """From rows to each user's mean statistic, weighted by the rows, so that the figures stay what they were."""
    places = np.unique(users, return_inverse=True)[1]
    counts = np.bincount(places).astype(np.float64)

    def means(statistics: Floats) -> Floats:
        return np.asarray(np.bincount(places, statistics) / counts)

    return replace(
        evidence,
        labels=counts,
        weights=counts,
        challenger=means(evidence.challenger),
        constant=means(evidence.constant),
        champion=None if evidence.champion is None else means(evidence.champion),
        units="users",
    )
