"""The verdict on a challenger. It takes evidence to pass: its own, or for a refresh that of recent arrivals too."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from trainshed.evaluation.comparison import VERY_CLEARLY, Comparison, compare
from trainshed.evaluation.metrics import METRICS, Metric
from trainshed.evaluation.settings import GateSettings
from trainshed.evaluation.track_record import Step, TrackRecord, mean_gain
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.storage import Record

_CLEARLY = 0.95
_BY_HAND = "or promote this version by hand with `trainshed promote`"


@dataclass
class Anchor:
    """Rows that judged earlier versions. The challenger may have learnt them since, so they can only reject."""

    labels: Floats
    weights: Floats
    challenger: Floats
    earlier: Floats  # from before any model had learnt them
    is_contradicted: bool  # the challenger's scores there have lost their link to the labels


@dataclass
class Evidence:
    """Scores for the same held-out rows."""

    labels: Floats
    weights: Floats
    challenger: Floats
    constant: Floats
    champion: Floats | None = None  # NaN for rows that it trained or stopped on
    champion_fault: str | None = None  # why there is a champion but no scores from it
    novelty: str | None = None  # what makes it worth having at the champion's level, such as "newer data"
    is_refresh: bool = False  # the champion's recipe, on more rows
    record: TrackRecord = field(default_factory=TrackRecord)  # the champion's
    anchor: Anchor | None = None
    # The same for the rows that it stopped on, which a first model may call on where the test cannot tell.
    validated: Callable[[], "Evidence"] | None = None
    latency_ms: float | None = None
    units: str = "rows"
    baseline: str = "a constant prediction"  # what `constant` is
    metrics: dict[str, float] = field(default_factory=dict)  # the challenger's, for the floors
    slices: dict[str, NDArray[np.bool_]] = field(default_factory=dict)


class Verdict(Record):
    passed: bool = False
    reason: str = ""
    metric: str
    rows: int
    units: str
    baseline: str
    latency_ms: float | None = None
    constant: Comparison | None = None
    with_validation: Comparison | None = None  # against the baseline, where it took those rows too
    champion: Comparison | None = None
    anchor: Comparison | None = None
    slices: dict[str, Comparison] = {}
    record: TrackRecord = TrackRecord()  # with this comparison
    pooled: list[Step] = []  # where its own rows could not tell


def judge(evidence: Evidence, metric: Metric, settings: GateSettings) -> Verdict:
    verdict = Verdict(
        metric=metric.name,
        rows=len(evidence.labels),
        units=evidence.units,
        baseline=evidence.baseline,
        latency_ms=evidence.latency_ms,
    )
    baselines_objection = _against_constant(evidence, metric, settings, verdict)
    # Compared even after an objection, for the report.
    champions_objection = _against_champion(evidence, metric, settings, verdict)
    if evidence.is_refresh and verdict.champion:
        baselines_objection = None  # on rows where a constant is hard to beat, it would keep a worse model live
    objection = baselines_objection or _against_floors(evidence, settings) or champions_objection
    if objection := objection or _against_anchor(evidence, metric, settings, verdict):
        verdict.reason = objection
    elif verdict.champion:
        claim = (
            f"no worse than the champion, with {evidence.novelty}" if evidence.novelty else "better than the champion"
        )
        figures = _compared(metric, verdict.champion)
        if pooled := verdict.pooled:
            rows = f"{sum(step.rows for step in pooled):,} test {evidence.units}"
            figures += f"; a mean gain of {mean_gain(pooled):+.1%} on {rows} of the last {len(pooled)} arrivals"
        verdict.passed, verdict.reason = True, f"{claim} ({figures})"
    elif verdict.constant:
        figures = _compared(metric, verdict.constant)
        if verdict.with_validation:
            figures += f"; with the validation rows, {_compared(metric, verdict.with_validation)}"
        verdict.passed, verdict.reason = (
            True,
            f"the first model, and clearly better than {evidence.baseline} ({figures})",
        )
    return verdict


def _compared(metric: Metric, comparison: Comparison) -> str:
    return f"{metric.name} {comparison.ours:.4f} against {comparison.theirs:.4f}"


def _against_constant(evidence: Evidence, metric: Metric, settings: GateSettings, verdict: Verdict) -> str | None:
    if verdict.rows < settings.min_rows:
        return f"no verdict: {verdict.rows} test {evidence.units} are fewer than gate.min_rows; add data, {_BY_HAND}"
    verdict.constant = compare(
        metric, evidence.challenger, evidence.constant, evidence.labels, evidence.weights, _CLEARLY
    )
    if np.isnan(verdict.constant.least_gain):
        return f"no verdict: {metric.name} is undefined on the test rows, which lack a class; add data, {_BY_HAND}"
    if verdict.constant.least_gain <= 0 and evidence.validated and not verdict.constant.is_clearly_worse(0):
        both = evidence, evidence.validated()
        names = "challenger", "constant", "labels", "weights"
        ours, theirs, labels, weights = (np.concatenate([getattr(found, name) for found in both]) for name in names)
        if (pooled := compare(metric, ours, theirs, labels, weights, _CLEARLY)).least_gain > 0:
            verdict.with_validation = pooled
            return None
    if verdict.constant.least_gain <= 0:
        return f"not clearly better than {evidence.baseline} ({_compared(metric, verdict.constant)})"
    return None


def _against_floors(evidence: Evidence, settings: GateSettings) -> str | None:
    for name, floor in settings.floors.items():
        if not METRICS[name].sign * ((value := evidence.metrics[name]) - floor) >= 0:
            return f"{name} {value:.4f} misses the floor of {floor:g}"
    if (bound := settings.latency) and not (evidence.latency_ms or np.inf) <= bound.max_ms:
        return f"too slow: {evidence.latency_ms:.2f} ms at percentile {bound.percentile:g}, over {bound.max_ms:g} ms"
    return None


def _against_champion(evidence: Evidence, metric: Metric, settings: GateSettings, verdict: Verdict) -> str | None:
    champion = evidence.champion
    if evidence.champion_fault:
        return f"no verdict: {evidence.champion_fault}; give the recipe a new name, {_BY_HAND}"
    if champion is None:
        return None
    is_fair = ~np.isnan(champion.reshape(len(champion), -1)[:, 0])
    if is_fair.sum() < (settings.min_rows):
        cause = f"only {is_fair.sum()} test {evidence.units} are new to the champion"
        return f"no verdict: {cause}; wait for more data, {_BY_HAND}"

    def on(rows: NDArray[np.bool_], confidence: float) -> Comparison:
        scores = evidence.challenger[rows], champion[rows]
        return compare(metric, *scores, evidence.labels[rows], evidence.weights[rows], confidence)

    verdict.champion = overall = on(is_fair, settings.confidence)
    margin = settings.margin * abs(overall.theirs)
    if np.isnan(overall.least_gain):
        return f"no verdict: {metric.name} is undefined on the rows that are new to the champion; wait, {_BY_HAND}"
    verdict.record = evidence.record.then(Step.of(overall, int(is_fair.sum()), evidence.is_refresh), metric.name)
    if evidence.novelty and overall.least_gain < -margin:
        pooled = [] if overall.is_clearly_worse(settings.margin) else verdict.record.pooled()
        if len(pooled) < 2 or mean_gain(pooled) < -settings.margin:
            claim = "worse than the champion" if overall.gain < -margin else "possibly worse than the champion"
            return f"{claim} by more than gate.margin ({_compared(metric, overall)})"
        verdict.pooled = pooled
    if descent := verdict.record.descent(settings.margin):
        loss = f"{-sum(step.gain for step in descent):.1%}"
        return (
            f"the last {len(descent)} steps add up to a loss of {loss}, over gate.margin ({_compared(metric, overall)})"
        )
    if not evidence.novelty and overall.least_gain <= 0:
        return f"not clearly better than the champion, and has no newer data ({_compared(metric, overall)})"

    # Among many slices some look worse by chance, so here it takes clear evidence to object.
    slices = {
        name: rows & is_fair for name, rows in evidence.slices.items() if (rows & is_fair).sum() >= settings.min_rows
    }
    objection = None
    for name, rows in slices.items():
        verdict.slices[name] = comparison = on(rows, (1 - _CLEARLY) / len(slices))
        if comparison.least_gain < -settings.margin * abs(comparison.theirs):  # at this confidence, an upper bound
            objection = objection or f"clearly worse than the champion where {name} ({_compared(metric, comparison)})"
    return objection


def _against_anchor(evidence: Evidence, metric: Metric, settings: GateSettings, verdict: Verdict) -> str | None:
    if not ((anchor := evidence.anchor) and verdict.champion):
        return None
    verdict.anchor = found = compare(metric, anchor.challenger, anchor.earlier, anchor.labels, anchor.weights, _CLEARLY)
    where = f"on {len(anchor.labels):,} older rows ({_compared(metric, found)})"
    if anchor.is_contradicted:
        return f"it contradicts what earlier versions got right {where}; if the world has changed so, {_BY_HAND[3:]}"
    # Following a drift costs some of the past. Losing it for no clear gain is only forgetting.
    if found.is_clearly_worse(settings.margin) and verdict.champion.gain <= VERY_CLEARLY * verdict.champion.error:
        return f"clearly worse than earlier versions {where}, and not clearly better on the new ones"
    return None


class Judgement(Record):
    test_metrics: dict[str, float]
    verdict: Verdict
    popularity: dict[str, float] = {}  # a recommender's baseline on the same users
    samples: list[list[str]] = []  # a source, its translation and the reference
