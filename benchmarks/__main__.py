"""`python -m benchmarks [NAME…]` runs each benchmark in a process of its own."""

import subprocess
import sys

ALL = ["overhead", "retrain", "replay", "gate"]

for name in sys.argv[1:] or ALL:
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
