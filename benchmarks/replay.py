"""A year of flights, a month at a time, through `retrain` and the gate. `replay.py [PLOT.png]`"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import log_loss

import trainshed
from benchmarks.support.commands import servers_up
from benchmarks.support.targets import note
from trainshed.cli.demo import write_demo


def replay(demo: Path, folder: Path, name: str) -> pd.DataFrame:
    """For February to December, the logloss of what was known by the end of the month before."""
    recipe = shutil.copy(demo / "flights-rolling.yaml", folder)
    (folder / "flights").mkdir()
    files = sorted((demo / "flights").iterdir())
    months = [pd.read_csv(file) for file in files]
    metrics = []
    for index, coming in enumerate(months[1:]):
        shutil.copy2(files[index], folder / "flights")
        result = trainshed.retrain(recipe, {"name": name, "retention.versions": 12})
        constant = np.full(len(coming), pd.concat(months[: index + 1])["late"].mean())
        is_live = trainshed.status(name).champion is not None
        scores = {
            "champion": trainshed.predict(name, coming)["probability"] if is_live else constant,
            "January's model": trainshed.predict(f"models:/{name}/1", coming)["probability"],
            "constant": constant,
        }
        losses = {rival: log_loss(coming["late"], values) for rival, values in scores.items()}
        metrics.append({**losses, "outcome": result.outcome})
    return pd.DataFrame(metrics, index=pd.date_range("2013-02", periods=11, freq="MS").strftime("%b"))


def plot(months: pd.DataFrame, path: str) -> None:
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.add_subplot(
        ylabel="Logloss on the following month", title="Flights, retrained monthly through the gate"
    )
    for rival, style in (("champion", "-"), ("January's model", "--"), ("constant", ":")):
        axes.plot(months[rival], style, label=f"{rival} (mean {months[rival].mean():.3f})")
    axes.plot(months["champion"].where(months["outcome"] == "promoted"), "o", color="tab:blue", label="newly promoted")
    axes.legend(fontsize=8)
    figure.savefig(path, dpi=110)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, servers_up(Path(scratch)):
        demo = write_demo(Path(scratch) / "demo").parent
        months = replay(demo, Path(scratch), "replay")
    note("replay.logloss", months["champion"].mean())
    means = ", ".join(f"{rival} {mean:.4f}" for rival, mean in months.mean(numeric_only=True).items())
    print(f"{means}; {sum(months['outcome'] == 'promoted')} of 11 promoted")
    if sys.argv[1:]:
        plot(months, sys.argv[1])


if __name__ == "__main__":
    main()
