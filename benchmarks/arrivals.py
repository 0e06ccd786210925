"""Which arrivals are set aside: none of five real streams', and those that we break. `arrivals.py [real] [runs]`

The streams are in `TRAINSHED_TEST_DATA`, and the fifth is the demo's flights.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import trainshed
from benchmarks.support.champions import Champion
from benchmarks.support.clicks import scratch_folder
from benchmarks.support.commands import servers_up
from benchmarks.support.targets import note
from trainshed.cli.demo import flights

LABELS = {"bikes": "cnt", "power": "up", "hotel": "avg_price_per_room", "homes": "price", "flights": "late"}
# Each champion's family, how many periods it has learnt, and whether its recipe has data.time.
CHAMPIONS = [("trees", 3, True), ("trees", 7, True), ("trees", 9, False), ("linear", 8, True), ("dlrm", 5, False)]
STALE = 3  # how many of the following periods each one meets

Breakage = Callable[[pd.DataFrame], pd.DataFrame]


def periods_of(name: str) -> list[pd.DataFrame]:
    if name == "flights":
        table = flights().rename(columns={"scheduled_at": "at"})
        return [rows for _, rows in table.groupby(table["at"].dt.month)]
    table = pd.read_csv(Path(os.environ["TRAINSHED_TEST_DATA"]) / "streams" / f"{name}.csv.gz")
    return [table.iloc[rows] for rows in np.array_split(np.arange(len(table)), 12)]


def saved(rows: pd.DataFrame, path: Path) -> Path:
    rows.to_csv(path, index=False)
    return path


def breakages(rows: pd.DataFrame, label: str) -> dict[str, Breakage]:
    """Of the label, and of the two columns that go most closely with it."""
    numbers = rows.select_dtypes("number")
    numbers = numbers.loc[:, numbers.nunique() > 5].drop(columns=label, errors="ignore")
    first, second = numbers.corrwith(rows[label]).abs().nlargest(2).index

    def scaled(column: str, factor: float) -> Breakage:
        return lambda rows: rows.assign(**{column: rows[column] * factor})

    def swapped(one: str, other: str) -> Breakage:
        return lambda rows: rows.rename(columns={one: other, other: one})

    found = {"two columns swapped": swapped(first, second), "a column in another unit": scaled(first, 100)}
    if rows[label].nunique() == 2:
        return found | {
            "inverted labels": lambda rows: rows.assign(**{label: 1 - rows[label]}),
            "most of one class missing": lambda rows: rows[(rows[label] == 0) | (np.arange(len(rows)) % 10 == 0)],
        }
    return found | {
        "inverted labels": scaled(label, -1),
        "the label swapped with a column": swapped(label, second),
        "the label in another unit": scaled(label, 1 / 60),
    }


def loss(answers: pd.DataFrame, labels: pd.Series) -> float:
    if "probability" not in answers:
        return float(np.sqrt(np.mean((answers["prediction"] - labels) ** 2)))
    return float(-np.log(np.abs(1 - labels - answers["probability"]).clip(1e-6)).mean())


def real_streams(folder: Path) -> None:
    sound, tried, caught, harmful = Counter(), Counter(), Counter(), Counter()
    for name, label in LABELS.items():
        periods = periods_of(name)
        files = [saved(rows, folder / f"{name}-{index:02}.csv") for index, rows in enumerate(periods)]
        for family, learnt, has_time in CHAMPIONS:
            title, train = f"{name}-{family}-{learnt}", {"epochs": 1 if name == "flights" else 6}
            champion = Champion(
                folder / title, files[:learnt], family, train, label=label, time="at" if has_time else None
            )
            for file in files[learnt : learnt + STALE]:
                sound[bool(objection := champion.objection(file))] += 1
                if objection:
                    print(f"{title} sets {file.name} aside: {objection.cause}")
            rows = periods[learnt]
            for kind, breakage in breakages(rows, label).items():
                broken = breakage(rows)
                tried[kind] += 1
                if champion.objection(saved(broken, folder / "broken.csv")):
                    caught[kind] += 1
                    continue
                rise = np.divide(*(loss(champion.model.predict(own), own[label]) for own in (broken, rows))) - 1
                harmful[kind] += rise > 0.01
                print(f"{title} lets through {kind}, which changes its loss by {rise:+.1%}")
    print(f"\nOf {sound.total()} sound arrivals, {sound[True]} are set aside.\n")
    print(
        "| Breakage | Tried | Set aside | Let through, though it raises the champion's loss by 1% |\n|---|---|---|---|"
    )
    for kind in tried:
        print(f"| {kind} | {tried[kind]} | {caught[kind]} | {harmful[kind]} |")
    note("arrivals.sound", sound[True])


def through_runs(folder: Path, name: str, has_time: bool) -> tuple[float, bool]:
    """The live model's worst loss while broken files come, over that before; and whether a sound one then trains."""
    label, periods, model = LABELS[name], periods_of(name), f"{name}-{'timed' if has_time else 'plain'}"
    (folder := folder / model).mkdir()
    data = {"train": "*.csv", "label": label, **({"time": "at"} if has_time else {})}
    recipe = {"name": model, "data": data, "model": {"family": "trees"}, "retrain": {"quiet_period": "0s"}}
    (path := folder / "recipe.yaml").write_text(yaml.safe_dump(recipe | {"train": {"epochs": 6}}))
    saved(pd.concat(periods[:2]), folder / "00.csv")
    trainshed.retrain(path)
    losses, coming = [], periods[2]
    for index, breakage in enumerate([None, *breakages(coming, label).values()]):
        if breakage:
            saved(breakage(coming), folder / f"{index:02}.csv")
            trainshed.retrain(path)
        losses.append(loss(trainshed.predict(model, coming), coming[label]))
    saved(coming, folder / "99.csv")
    result, waiting = trainshed.retrain(path), trainshed.status(model).set_aside
    print(f"{model}: {len(waiting)} of {len(losses) - 1} broken files wait, and the sound one is {result.outcome}")
    return max(losses) / losses[0], result.outcome != "skipped"


def main() -> None:
    parts = sys.argv[1:] or ["real", "runs"]
    with scratch_folder() as scratch:
        if "real" in parts:
            real_streams(Path(scratch))
        if "runs" in parts:
            with servers_up(Path(scratch)):
                cases = [(name, has_time) for name in ("power", "homes") for has_time in (True, False)]
                ratios, have_trained = zip(*(through_runs(Path(scratch), *case) for case in cases), strict=True)
            print(
                f"The live model's loss rose by {max(ratios) - 1:.1%} at worst; {sum(have_trained)} of 4 then trained"
            )
            note("arrivals.loss", max(ratios) - 1)


if __name__ == "__main__":
    main()
