"""One new file beside 30 old ones: `retrain` against `train` from a cold cache. Generated data, servers up."""

import shutil
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

import trainshed
from benchmarks.support.clicks import day_file
from benchmarks.support.commands import TRAINSHED, servers_up, timed
from benchmarks.support.targets import note
from trainshed.home import Home

_OLD_FILES = 30
_ROWS = 300_000


def main() -> None:
    *old, new, unseen = (day_file(day, _ROWS) for day in range(_OLD_FILES + 2))
    with tempfile.TemporaryDirectory() as scratch, servers_up(folder := Path(scratch)):
        (folder / "r.yaml").write_text(
            "name: warm\ndata: {train: '*.csv', label: label, time: at}\nmodel: {family: dlrm}\n"
        )
        for file in old:
            (folder / file.name).symlink_to(file)
        timed(*TRAINSHED, "train", "r.yaml", cwd=folder)
        (folder / new.name).symlink_to(new)
        timings = {"warm": timed(*TRAINSHED, "retrain", "r.yaml", cwd=folder)}
        shutil.rmtree(Home.current().root / "cache")
        timings["cold"] = timed(*TRAINSHED, "train", "r.yaml", "name=cold", cwd=folder)
        labels = pd.read_csv(unseen, usecols=["label"])["label"]
        print("| Command | Seconds | Peak MB | The champion's AUC on the next day |\n|---|---|---|---|")
        for (name, timing), command in zip(timings.items(), ("retrain", "train"), strict=True):
            auc = roc_auc_score(labels, trainshed.predict(name, unseen)["probability"])
            print(f"| `{command}` | {timing.seconds:.1f} | {timing.megabytes:.0f} | {auc:.4f} |")
        note("retrain.ratio", ratio := timings["cold"].seconds / timings["warm"].seconds)
        print(f"{ratio:.1f} times as fast")


if __name__ == "__main__":
    main()
