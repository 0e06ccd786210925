"""`python -m benchmarks [NAME…]` runs each benchmark in a process of its own, and ends with the table of targets."""

import subprocess
import sys

from benchmarks.support.commands import peer_python
from benchmarks.support.targets import table

OURS = [
    "overhead",
    "retrain",
    "replay",
    "streams",
    "gate",
    "steady",
    "arrivals",
    "preparation",
    "file_to_model",
    "tables",
    "answers",
    "auto_clicks",
    "inference",
    "linear",
    "recommender",
    "towers",
    "translation",
    "tuning",
    "workers",
    "shapes",
    "soak",
]
WITH_PEERS = ["steps"]

for name in sys.argv[1:] or OURS + WITH_PEERS:
    print(f"\n## {name}\n", flush=True)
    python, module = (peer_python(), f"peers.{name}") if name in WITH_PEERS else (sys.executable, name)
    subprocess.run([python, "-m", f"benchmarks.{module}"], check=True)
print(f"\n## Targets\n\n{table()}")
