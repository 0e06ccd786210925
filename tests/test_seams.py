"""The entries that the architecture page shows are all that an objective, a metric, a role and a format need."""

import subprocess
import sys

from tests.test_manual import ROOT, blocks

ADDING = """
import importlib, sys
for entry in sys.argv[2:]:
    module = entry.splitlines()[0].removeprefix("# ").removesuffix(".py").replace("/", ".")
    exec(entry, vars(importlib.import_module(module)))

from pathlib import Path
import numpy as np, pandas as pd
from tests.support import predictor_of, prepared, trained
from trainshed.data.settings import DataSettings

folder, random = Path(sys.argv[1]), np.random.default_rng(0)
hosts = random.choice(["near", "far"], 2_000)
rows = pd.DataFrame({"page": [f"https://{host}.example/{at}" for at, host in enumerate(hosts)]})
# One label in five is far off, which moves the mean but not the median.
rows.assign(y=10.0 * (hosts == "far") + random.random(2_000) + 20 * (random.random(2_000) < 0.2)).assign(
    shop=random.choice(["a", "b"], 2_000)
).to_csv(folder / "rows.psv", sep="|", index=False)
data = prepared(folder, train=str(folder / "rows.psv"))
learner, position = trained("dcn", data, folder / "run", {"objective": "huber"})
predictor = predictor_of("dcn", learner, folder / "model")
new = pd.DataFrame({"page": ["https://near.example/new", "https://far.example/new"], "shop": "a"})
np.testing.assert_allclose(predictor.predict(new).prediction, [0.6, 10.6], atol=1.5)
np.testing.assert_allclose(position.best_metrics["mse"], position.best_metrics["rmse"] ** 2)
assert predictor.encoder.features.roles["url"] == ["page"]
assert DataSettings(train="a", label="y", urls="page").declared_roles["url"] == ["page"]
assert "urls" not in DataSettings(train="a", label="y").model_dump()
"""


def test_a_model_trains_and_predicts_with_the_pages_four_entries(tmp_path):
    entries = sorted(blocks(ROOT / "docs/architecture.md", "py"), reverse=True)  # the lowest layers first
    done = subprocess.run([sys.executable, "-c", ADDING, tmp_path, *entries], cwd=ROOT, capture_output=True, text=True)
    assert (len(entries), done.returncode) == (4, 0), done.stderr
