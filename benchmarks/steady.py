"""100 arrivals of 2,000 rows from a source that never changes: the live model beside a rebuild. `steady.py [CASE…]`"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from sklearn.metrics import log_loss

import trainshed
from benchmarks.support.commands import servers_up
from benchmarks.support.targets import note
from tests.support import planted

_ARRIVALS, _ROWS, _SHOPS, _EVERY = 100, 2_000, range(200), 10
# Each one's family and `retrain` section. The second continues as a large table does, with the default replay.
CASES = {"rebuilt": ("linear", {}), "continued": ("dlrm", {"rebuild_every": "1000 days"})}


def follow(name: str, folder: Path) -> float:
    """The most that the live model was behind, from the tenth arrival on."""
    (family, retrain), recipe = CASES[name], folder / "recipe.yaml"
    settings = {"name": name, "data": {"train": "*.csv", "label": "y", "time": "at"}, "model": {"family": family}}
    folder.mkdir()
    recipe.write_text(json.dumps(settings | {"retrain": retrain | {"quiet_period": "0 seconds"}}))
    unseen, outcomes, gaps = planted(100_000, seed=1, day=_ARRIVALS, shops=_SHOPS), Counter(), []
    print(f"\n`{name}`, {family}\n\n| Arrivals | Promoted | Live | Rebuild | Behind |\n|---|---|---|---|---|")
    for arrived in range(1, _ARRIVALS + 1):
        planted(_ROWS, day=arrived - 1, shops=_SHOPS).to_csv(folder / f"{arrived:03}.csv", index=False)
        outcomes[trainshed.retrain(recipe).outcome] += 1
        if arrived % _EVERY == 0:
            rebuilt = trainshed.train(recipe, {"name": f"{name}-{arrived}"}).model_uri
            live, best = (
                log_loss(unseen["y"], trainshed.predict(model, unseen)["probability"]) for model in (name, rebuilt)
            )
            gaps.append(live / best - 1)
            print(f"| {arrived} | {outcomes['promoted']} | {live:.4f} | {best:.4f} | {gaps[-1]:+.2%} |", flush=True)
    assert not trainshed.status(name).set_aside
    return max(gaps)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, servers_up(Path(scratch)):
        for name in sys.argv[1:] or CASES:
            note(f"steady.{name}", follow(name, Path(scratch) / name))


if __name__ == "__main__":
    main()
