"""On the real tables of `tables`: intervals, target precisions, text beside other columns, and one row's time."""

import tempfile
import time
import uuid
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

import trainshed
from benchmarks.support.commands import seconds_of, servers_up
from benchmarks.support.library import prepared
from benchmarks.support.targets import note
from benchmarks.tables import SEEN, UNSEEN, files_of
from trainshed.evaluation.explanation import ColumnExplainer
from trainshed.evaluation.metrics import evaluate
from trainshed.models.fitting import fitted
from trainshed.recipe.schema import Recipe
from trainshed.runtime.columns.frames import from_frame
from trainshed.training.checkpoints import Checkpoints

_FAMILIES = ("auto", "trees", "dlrm", "linear")


def trained(name: str, folder: Path, model: dict, ignore: tuple = (), **sections):
    """The exported model's predictor and folder, and the test file's rows and labels."""
    (train, test), label = files_of(name, folder), (SEEN | UNSEEN)[name][0]
    data = {"train": str(train), "label": label, "ignore": list(ignore)}
    recipe, run = Recipe(name=name, data=data, model=model, **sections), Path(tempfile.mkdtemp(dir=folder))
    with fitted(recipe.family, prepared(recipe.data, folder), recipe.train, Checkpoints(run / "steps")) as (learner, _):
        learner.export(run)
    rows = pd.read_csv(test)
    return import_module(recipe.model.module("predictor"))._load_pyfunc(str(run)), run, rows, rows.pop(label).to_numpy()


def shipped(name: str, folder: Path, model: dict, **sections):
    """Through the whole pipeline, and so refitted: the answers for the test file, and its labels."""
    (train, test), label = files_of(name, folder), (SEEN | UNSEEN)[name][0]
    recipe = {"name": f"m{uuid.uuid4().hex[:8]}", "data": {"train": str(train), "label": label}, "model": model}
    rows = pd.read_csv(test)
    return trainshed.predict(trainshed.train(recipe | sections).model_uri, rows), rows[label].to_numpy()


def _head(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def intervals(folder: Path) -> None:
    _head("Coverage of an 80% interval", "Test rows", *_FAMILIES)
    gaps = []
    for name in ("diamonds", "rooms", "ames"):
        found = []
        for family in _FAMILIES:
            answers, labels = shipped(name, folder, {"family": family, "quantiles": [0.1, 0.9]})
            found.append(np.mean((answers["quantile_0.1"] <= labels) & (labels <= answers["quantile_0.9"])))
        gaps += [abs(share - 0.8) for share in found if len(labels) > 1_000]  # on fewer, chance alone is 3%
        print(f"| `{name}` | {len(labels):,} | {' | '.join(f'{share:.1%}' for share in found)} |", flush=True)
    note("answers.coverage", max(gaps))


def precisions(folder: Path) -> None:
    _head("Precision (and recall)", "Target", *_FAMILIES)
    misses = []
    for name, target in (("bank", 0.6), ("credit", 0.7), ("income", 0.9)):
        cells = []
        for family in _FAMILIES:
            answers, labels = shipped(name, folder, {"family": family}, decision={"precision": target})
            hits = labels[answers["prediction"] == 1]
            misses.append((target - hits.mean()) / np.sqrt(target * (1 - target) / len(hits)))
            cells.append(f"{hits.mean():.3f} ({hits.sum() / labels.sum():.2f})")
        print(f"| `{name}` | {target} | {' | '.join(cells)} |", flush=True)
    note("answers.precision", max(misses))


def text_and_columns(folder: Path) -> None:
    others = "created_at", "retweet_count", "in_reply_to_user_id_str", "favorite_count", "is_retweet"
    losses = {}
    for title, ignore in {"both": (), "text alone": others, "the others alone": ("text",)}.items():
        predictor, _, rows, labels = trained("tweets", folder, {}, ignore)
        scores = predictor.scores(from_frame(rows.drop(columns="in_reply_to_user_id_str").join(_reply_ids(folder))))
        losses[title] = evaluate(predictor.encoder.features.target, scores, labels, np.ones(len(labels)))["logloss"]
    print("\nLogloss on `tweets`:", ", ".join(f"{title} {loss:.4f}" for title, loss in losses.items()), flush=True)
    note("answers.text", losses.pop("both") / min(losses.values()))


def _reply_ids(folder: Path) -> pd.DataFrame:
    """As text, since they are too long for a float."""
    return pd.read_csv(files_of("tweets", folder)[1], usecols=["in_reply_to_user_id_str"], dtype=str)


def one_row(folder: Path) -> None:
    _head(
        "Table",
        "One row, ms: `auto`",
        "`dlrm`",
        "Ratio",
        "Rows a second: `auto`",
        "`dlrm`",
        "Explained: `auto`",
        "`dlrm`",
    )
    ratios = []
    for name in ("bank", "telescope", "satellite", "ames", "reviews"):
        models = [trained(name, folder, {"family": family}) for family in ("auto", "dlrm")]
        rows, times = models[0][2], np.empty((3, 2, 200))
        for turn, side, row in np.ndindex(times.shape):
            request, started = rows[row : row + 1].to_dict("records"), time.perf_counter()
            models[side][0].predict_records(request)
            times[turn, side, row] = time.perf_counter() - started
        ours, theirs = 1_000 * np.median(times, axis=(0, 2))
        rates = [len(rows) / seconds_of(lambda model=model, rows=rows: model.predict(rows)) for model, *_ in models]
        for model, run, *_ in models:
            explainer = ColumnExplainer(run, model.logits)
            rates.append(100 / seconds_of(lambda explainer=explainer, rows=rows: explainer.explain(rows[:100], 3)))
        ratios.append(ours / theirs)
        print(
            f"| `{name}` | {ours:.2f} | {theirs:.2f} | {ratios[-1]:.1f} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |",
            flush=True,
        )
    note("answers.row", max(ratios))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, servers_up(Path(scratch)):
        for part in (intervals, precisions, text_and_columns, one_row):
            part(Path(scratch))
