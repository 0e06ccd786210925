"""The gate's evidence for a recommender, in which the unit is a user and not a row."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from trainshed.evaluation.gate import Evidence
from trainshed.evaluation.metrics import Metric
from trainshed.exported import ExportedModel
from trainshed.kinds.table.evaluation import row_evidence, row_figures
from trainshed.models.recommender.engine import Popularity
from trainshed.models.recommender.evaluation import TOP, Trial
from trainshed.models.recommender.search import most_popular
from trainshed.runs.job import Job
from trainshed.runtime.columns.coded import Coded
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.events import KNOWN, TESTED, Catalogue, Numbering
from trainshed.tasks.judgement import Judgement, verdict_on

_MOST_USERS = 10_000


@dataclass
class RankingTest:
    """Every model is given the same histories, so that an older one is not blamed for items met since."""

    job: Job

    def __post_init__(self) -> None:
        data = self.job.data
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
        pieces = self.job.raw_test_rows(len(self.row_users))[1]
        is_fair = np.concatenate([champion.lineage.untouched(part.source, part.span)[rows] for part, rows in pieces])
        return np.where(
            np.isin(self._trial.users, self.row_users[~is_fair]), np.nan, self.of_model(champion)[metric.name]
        )


def judge_by_user(job: Job, model: ExportedModel, metric: Metric) -> Judgement:
    (by_row, rows), test, champion = row_evidence(job, model, metric), RankingTest(job), job.intake.champion
    ours, popularity = test.of_model(model), test.of_popularity()
    by_row.figures = figures = _means(ours) | row_figures(job, model)
    if metric.name in ours:
        ones = np.ones(len(ours[metric.name]))
        evidence = replace(
            by_row, labels=ones, weights=ones, challenger=ours[metric.name], constant=popularity[metric.name]
        )
        evidence.units, evidence.baseline = "users", "popularity"
        if champion and champion.features.has_events:
            evidence.champion = test.of_champion(champion, metric)
        elif champion:
            evidence.champion_fault = "the champion is no recommender"
    else:
        evidence, metric = _by_user(by_row, metric, test.row_users[rows])
    verdict = verdict_on(evidence, metric, job, model)
    return Judgement(test_metrics=figures, verdict=verdict, popularity=_means(popularity))


def _means(by_user: dict[str, Floats]) -> dict[str, float]:
    return {name: float(values.mean()) if len(values) else np.nan for name, values in by_user.items()}


def _by_user(evidence: Evidence, metric: Metric, users: np.ndarray) -> tuple[Evidence, Metric]:
    """From rows to each user's mean statistic, weighted by the rows, so that the figures stay what they were."""
    places = np.unique(users, return_inverse=True)[1]
    counts = np.bincount(places).astype(np.float64)

    def means(scores: Floats) -> Floats:
        return np.asarray(np.bincount(places, metric.statistics(scores, evidence.labels)) / counts)

    grouped = replace(
        evidence,
        labels=counts,
        weights=counts,
        challenger=means(evidence.challenger),
        constant=means(evidence.constant),
        champion=None if evidence.champion is None else means(evidence.champion),
        units="users",
    )
    return grouped, replace(metric, statistics=lambda scores, labels: scores)
