"""50 retrains, each on a new file, most of them killed at a random moment and then run again. `soak.py [RETRAINS]`"""

import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx

import trainshed
from benchmarks.support.clicks import scratch_folder
from benchmarks.support.commands import TRAINSHED, servers_up
from benchmarks.support.targets import note
from tests.support import planted
from trainshed.home import Home
from trainshed.tracking.client import mlflow_client

_NAME, _KEPT = "soak", 5
_RECIPE = {
    "name": _NAME,
    "data": {"train": "*.csv", "label": "y", "time": "at", "window": "3 days"},
    "model": {"family": "dlrm"},
    "train": {"epochs": 6, "checkpoint": {"every": "20 updates"}},
    "gate": {"margin": 0.05},
    "retention": {"versions": _KEPT},
}


def _write_recipe(folder: Path, day: int) -> None:
    """Rebuilds and warm starts take turns, and each has its own kind of refit."""
    retrain = {"quiet_period": "0 seconds", **({"replay": 0.5} if day % 2 else {})}
    (folder / "recipe.yaml").write_text(json.dumps(_RECIPE | {"retrain": retrain}))


def _retrain(folder: Path, patience: float | None) -> float | None:
    """Killed so long after it has listed its files. Returns how long it ran from then on, if to its end."""
    command = [*TRAINSHED, "retrain", "recipe.yaml"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        first, started = process.stderr.readline(), time.perf_counter()
        try:
            errors = process.communicate(timeout=patience)[1]
        except subprocess.TimeoutExpired:
            process.kill()
            return None
    assert not process.returncode, first + errors
    return time.perf_counter() - started


def _watch_champion(stop: threading.Event, loads: Counter, faults: list[str]) -> None:
    rows = planted(3)
    while not stop.wait(0.2):
        try:
            assert trainshed.load(_NAME).predict(rows)["probability"].between(0, 1).all()
            loads["fine"] += 1
        except Exception as error:
            faults.append(f"the champion did not load: {error!r}")


def _megabytes(*folders: str) -> float:
    """A file with several names counts once."""
    sizes = {}
    for file in (file for folder in folders for file in (Home.current().root / folder).rglob("*")):
        with suppress(FileNotFoundError):
            sizes[file.stat().st_ino] = file.stat().st_size
    return sum(sizes.values()) / 1e6


def _audit(retrains: int) -> list[str]:
    status, faults = trainshed.status(_NAME), []
    with mlflow_client() as client:
        runs = client.search_runs([client.get_experiment_by_name(_NAME).experiment_id])
        steps = [[point.step for point in client.get_metric_history(run.info.run_id, "train_loss")] for run in runs]
    notes = [run.data.tags.get("mlflow.note.content", "") for run in runs]
    versions = sorted(int(text.split()[2].rstrip(":")) for text in notes if text.startswith("## Version"))
    open_states = {"flow_runs": {"state": {"type": {"any_": ["RUNNING", "PENDING", "CANCELLING"]}}}}
    drafts = [str(draft.relative_to(Home.current().root)) for draft in Home.current().root.rglob(".partial-*")]
    checks = {
        "each file has one version": versions == list(range(1, retrains + 3)),
        "each file has one finished run": [run.info.status for run in runs] == ["FINISHED"] * (retrains + 2),
        "no metric is doubled": all(len(own) == len(set(own)) > 0 for own in steps),
        "no version is promoted twice": len({entry.version for entry in status.history}) == len(status.history),
        "old versions are deleted": len(status.versions) <= _KEPT + 2,
        "no flow is left running": not httpx.post(
            f"{Home.current().addresses().prefect}/api/flow_runs/count", json=open_states
        ).json(),
        f"nothing is left half written {drafts}": not drafts,
    }
    faults += [f"not so: {claim}" for claim, holds in checks.items() if not holds]
    print(f"{len(status.history)} of {len(versions)} versions were promoted")
    return faults


def main(retrains: int = 50) -> None:
    chance, stop, counts, faults, sizes = random.Random(0), threading.Event(), Counter(), [], []
    with scratch_folder() as scratch, servers_up(folder := Path(scratch)):
        _write_recipe(folder, 0)
        planted().to_csv(folder / "0.csv", index=False)
        usual = _retrain(folder, None)
        (watcher := threading.Thread(target=_watch_champion, args=[stop, counts, faults], daemon=True)).start()
        for day in range(1, retrains + 1):
            _write_recipe(folder, day)
            planted(day=day).to_csv(folder / f"{day}.csv", index=False)
            for _ in range(chance.choice([1, 1, 1, 2])):
                if took := _retrain(folder, chance.uniform(0, usual)):
                    usual = took if took > 0.5 else usual
                    break
                counts["kills"] += 1
            else:
                _retrain(folder, None)
            sizes.append((_megabytes("cache", "jobs", "tickets"), _megabytes("artifacts")))
        planted(day=retrains + 1).to_csv(folder / "last.csv", index=False)
        _retrain(folder, None)  # tidies up after the last kill
        stop.set()
        watcher.join()
        time.sleep(5)  # for the worker to close the last that was killed
        faults += _audit(retrains)
    print(f"{retrains} retrains, {counts['kills']} kills; the champion loaded and answered {counts['fine']:,} times")
    for day in (retrains // 5, retrains // 2, retrains):
        print("After {} retrains: {:.1f} MB of caches and jobs, {:.1f} MB of artifacts".format(day, *sizes[day - 1]))
    print(*faults or ["No faults"], sep="\n")
    if retrains >= 50:
        note("soak.faults", len(faults))
    sys.exit(bool(faults))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
