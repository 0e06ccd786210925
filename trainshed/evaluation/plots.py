"""Plots that suit the task, as PNG files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trainshed.evaluation.metrics import METRICS, flagged_by_score
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.target import Target

_MOST_POINTS = 2_000
_MOST_NAMES = 20
_MOST_TICKS = 12
_VERDICTS = {
    "promoted": ("o", "tab:green"),
    "rejected": ("X", "tab:red"),
    "skipped": ("s", "tab:grey"),
    "failed": ("v", "black"),
}


@contextmanager
def plot(path: Path, title: str, x: str, y: str, left: float = 0.16, width: float = 5.5) -> Iterator[Axes]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"text.parse_math": False}):  # a name with $ in it stays text
        figure = Figure(figsize=(width, 4.5), dpi=100)
        axes = figure.add_axes((left, 0.16, 0.96 - left, 0.76), title=title, xlabel=x, ylabel=y)
        yield axes
        figure.savefig(path, pil_kwargs={"compress_level": 1})


def plot_test(folder: Path, target: Target, scores: Floats, labels: Floats, weights: Floats) -> None:
    if not target.classes:
        scores = target.objective.points(scores)
        with plot(
            folder / "residuals.png", "Residuals on the test rows", "Predicted", "Actual minus predicted"
        ) as axes:
            shown = slice(None, None, -(-len(scores) // _MOST_POINTS))
            axes.plot(scores[shown], (labels - scores)[shown], ".", alpha=0.3)
            axes.axhline(0, color="grey")
        return
    predicted = target.decisions(scores).astype(np.int64)
    if target.task == "binary":
        _plot_curves(folder, target.threshold, scores, labels, weights)
        _plot_calibration(folder, scores, labels, weights, "Predicted probability")
    else:
        _plot_calibration(folder, scores.max(axis=1), 1.0 * (predicted == labels), weights, "Top class's probability")
    _plot_confusion(folder, target.classes, predicted, labels.astype(np.int64))


def _plot_curves(folder: Path, threshold: float, scores: Floats, labels: Floats, weights: Floats) -> None:
    cuts, flagged = flagged_by_score(scores, labels)
    wrong, right = flagged(weights)
    if not (wrong[-1] and right[-1]):
        return
    with plot(folder / "roc.png", "ROC on the test rows", "False positive rate", "True positive rate") as axes:
        axes.plot(np.append(0, wrong / wrong[-1]), np.append(0, right / right[-1]))
        axes.plot([0, 1], [0, 1], ":", color="grey")
    with plot(folder / "precision-recall.png", "Precision and recall on the test rows", "Recall", "Precision") as axes:
        recall, precision, chosen = right / right[-1], right / (right + wrong), np.flatnonzero(cuts >= threshold)[-1:]
        axes.plot(recall, precision)
        axes.plot(recall[chosen], precision[chosen], "o", color="tab:red", label=f"Threshold {threshold:.3g}")
        axes.axhline(precision[-1], linestyle=":", color="grey", label="Flagging at random")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
        axes.legend()


def _plot_calibration(folder: Path, scores: Floats, hits: Floats, weights: Floats, x: str) -> None:
    tenths = np.array_split(np.argsort(scores), min(10, len(scores)))
    points = [[np.average(values[rows], weights=weights[rows]) for rows in tenths] for values in (scores, hits)]
    with plot(folder / "calibration.png", "Calibration on the test rows", x, "Observed rate") as axes:
        axes.plot(*points, "o-")
        axes.axline((points[0][0], points[0][0]), slope=1, linestyle=":", color="grey")


def _plot_confusion(folder: Path, classes: list[str], predicted: np.ndarray, actual: np.ndarray) -> None:
    shown = np.sort(np.argsort(-np.bincount(actual, minlength=len(classes)), kind="stable")[:_MOST_NAMES])
    counts = np.array([np.bincount(predicted[actual == row], minlength=len(classes))[shown] for row in shown])
    names = [classes[index][:10] for index in shown]
    title = "Confusion on the test rows" if len(shown) == len(classes) else "Confusion of the commonest classes"
    with plot(folder / "confusion.png", title, "Predicted", "Actual", left=0.22) as axes:
        axes.pcolormesh(np.arange(len(shown)), np.arange(len(shown)), counts, cmap="Blues", vmin=0)
        axes.invert_yaxis()
        axes.set_xticks(range(len(shown)), names, rotation=0 if len(shown) < 6 else 60, fontsize=8)
        axes.set_yticks(range(len(shown)), names, fontsize=8)
        for (row, column), count in np.ndenumerate(counts if len(shown) <= 10 else []):
            colour = "white" if count > counts.max() / 2 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=9)


def plot_drift(folder: Path, drift: Mapping[str, float], notable: float) -> None:
    names = sorted(drift, key=drift.__getitem__)[-_MOST_NAMES:]
    with plot(folder / "drift.png", "New rows against the champion's", "Population stability index", "", 0.36) as axes:
        colours = ["tab:red" if drift[name] > notable else "tab:blue" for name in names]
        axes.barh(range(len(names)), [drift[name] for name in names], color=colours)
        axes.set_yticks(range(len(names)), [name[-24:] for name in names], fontsize=9)
        axes.axvline(notable, linestyle=":", color="grey")


def plot_weights(folder: Path, weights: Mapping[str, float]) -> None:
    names = list(weights)[::-1]
    with plot(folder / "weights.png", "Strongest weights", "Weight", "", 0.46) as axes:
        colours = ["tab:blue" if weights[name] > 0 else "tab:red" for name in names]
        axes.barh(range(len(names)), [weights[name] for name in names], color=colours)
        axes.set_yticks(range(len(names)), [name[:34] for name in names], fontsize=8)


def plot_importance(folder: Path, importance: Mapping[str, float], unit: str) -> None:
    names = list(importance)[:_MOST_NAMES][::-1]
    with plot(folder / "importance.png", "Importance", f"Mean change when shuffled, in {unit}", "", 0.36) as axes:
        axes.barh(range(len(names)), [importance[name] for name in names])
        axes.set_yticks(range(len(names)), [name[-24:] for name in names], fontsize=9)


def plot_comparison(folder: Path, metrics: pd.DataFrame, epochs: list[float]) -> None:
    """For each column, a curve over a run's epochs, or a bar for each model."""
    for name in metrics:
        values, path = metrics[name].to_numpy(), folder / "plots" / f"{name}.png"
        with plot(path, str(name), "Epoch" if epochs else "", "", 0.16 if epochs else 0.4) as axes:
            if epochs:
                axes.plot(epochs, values, "o-")
            else:
                axes.bar_label(axes.barh(range(len(values)), values), fmt="%.4f", label_type="center", color="white")
                axes.set_yticks(range(len(values)), [model[-28:] for model in metrics.index], fontsize=8)
                axes.invert_yaxis()


def plot_search(folder: Path, values: Mapping[int, float], pruned: set[int], metric: str) -> None:
    with plot(folder / "search.png", "Trials", "Trial", f"Best validation {metric}") as axes:
        for label, marker, numbers in (("finished", "o", set(values) - pruned), ("pruned", "x", pruned & set(values))):
            axes.plot(list(numbers), [values[number] for number in numbers], marker, label=label)
        axes.legend()


def plot_latency(folder: Path, metrics: Mapping[str, float], scenario: str) -> None:
    latencies = {name.split("_")[1]: value for name, value in metrics.items() if name.startswith("latency_")}
    with plot(folder / "latency.png", f"Latency, {scenario}", "Percentile", "Milliseconds") as axes:
        axes.bar_label(axes.bar(list(latencies), list(latencies.values())), fmt="%.3g")


def plot_backtest(folder: Path, periods: pd.DataFrame, metric: str, name: str) -> None:
    """A marker on the live model's curve is the verdict of the retrain before that period."""
    y = f"{metric} ({'higher' if METRICS[metric].sign > 0 else 'lower'} is better)"
    with plot(folder / "backtest.png", f"Backtest of {name[:60]}", "Period", y, width=10) as axes:
        axes.set_position((0.09, 0.24, 0.66, 0.68))
        lines = (("live", "-", "tab:blue"), ("frozen", "--.", "tab:orange"), ("constant", ":.", "grey"))
        for rival, style, colour in lines:
            axes.plot(periods[rival], style, color=colour, label=f"{rival} (mean {periods[rival].mean():,.6g})")
        for outcome, (marker, colour) in _VERDICTS.items():
            if len(marked := periods["live"][periods["outcome"] == outcome]):
                axes.plot(marked, marker, color=colour, markersize=8, label=f"retrain {outcome}")
        if len(marked := periods["live"][periods["set_aside"]]):
            axes.plot(marked, "o", color="tab:purple", fillstyle="none", markersize=16, label="a file set aside")
        shown = periods["title"][:: -(-len(periods) // _MOST_TICKS)]
        axes.set_xticks(shown.index, shown, rotation=35, ha="right", rotation_mode="anchor", fontsize=8)
        axes.grid(alpha=0.25)
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=9, frameon=False, labelspacing=1)
