"""How often the gate promotes a model that is truly better or worse by 0.01 AUC (simulated scores)."""

from statistics import NormalDist

import numpy as np

from benchmarks.support.targets import note
from trainshed.evaluation.gate import Evidence, judge
from trainshed.evaluation.metrics import METRICS
from trainshed.evaluation.settings import GateSettings
from trainshed.evaluation.track_record import TrackRecord

CHAMPIONS_AUC = 0.75
POSITIVE_RATE = 0.25
CORRELATION = 0.9


def evidence_for(rows: int, gain: float, is_newer: bool, random: np.random.Generator) -> Evidence:
    """Each model's score is the label times a distance, plus unit normal noise."""
    labels = (random.random(rows) < POSITIVE_RATE).astype(float)
    distances = np.array([2**0.5 * NormalDist().inv_cdf(auc) for auc in (CHAMPIONS_AUC, CHAMPIONS_AUC + gain)])
    # The label already ties the two together; the noise supplies the rest of the correlation.
    spread = POSITIVE_RATE * (1 - POSITIVE_RATE)
    shared = CORRELATION * np.sqrt(np.prod(1 + spread * distances**2)) - spread * np.prod(distances)
    raw = labels[:, None] * distances + random.multivariate_normal([0, 0], [[1, shared], [shared, 1]], rows)
    log_odds = distances * raw - distances**2 / 2 + np.log(POSITIVE_RATE / (1 - POSITIVE_RATE))
    champion, challenger = (1 / (1 + np.exp(-log_odds))).T
    constant = np.full(rows, POSITIVE_RATE)
    return Evidence(labels, np.ones(rows), challenger, constant, champion, novelty="newer data" if is_newer else None)


def promotions(rows: int, gain: float, is_newer: bool, trials: int = 100) -> int:
    random = np.random.default_rng(0)
    verdicts = (
        judge(evidence_for(rows, gain, is_newer, random), METRICS["auc"], GateSettings()) for _ in range(trials)
    )
    return sum(verdict.passed for verdict in verdicts)


def refreshes(rows: int, gain: float, trials: int = 100) -> int:
    """The same for a refresh whose four predecessors were each better by 0.01, and passed."""
    random, passed = np.random.default_rng(0), 0
    for _ in range(trials):
        record = TrackRecord()
        while True:
            evidence = evidence_for(rows, 0.01 if len(record.steps) < 4 else gain, True, random)
            evidence.is_refresh, evidence.record = True, record
            verdict = judge(evidence, METRICS["auc"], GateSettings())
            if len(record.steps) == 4:
                break
            record = verdict.record if verdict.passed else record
        passed += verdict.passed
    return passed


def main() -> None:
    print("| Test rows | Newer data | Worse by 0.01 | Better by 0.01 |\n|---|---|---|---|")
    found = {
        (rows, is_newer): [promotions(rows, gain, is_newer) for gain in (-0.01, 0.01)]
        for rows in (20_000, 500)
        for is_newer in (True, False)
    }
    for (rows, is_newer), (worse, better) in found.items():
        print(f"| {rows:,} | {'yes' if is_newer else 'no'} | {worse} | {better} |")
    print(f"| 500 | a refresh after four good ones | {refreshes(500, -0.01)} | {refreshes(500, 0.01)} |")
    worse, better = zip(found[20_000, True], found[20_000, False], strict=True)
    note("gate.worse", max(worse))
    note("gate.better", min(better))


if __name__ == "__main__":
    main()
