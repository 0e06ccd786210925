"""What a run costs apart from its training, beside hand-written scripts. Whole commands, servers up."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.support.clicks import day_file
from benchmarks.support.commands import TRAINSHED, servers_up, timed
from benchmarks.support.targets import note
from trainshed.home import Home

EMPTY_FLOW = """
from prefect import flow

@flow
def empty():
    pass

empty()
"""

HAND_WRITTEN = """
import sys
import mlflow, pandas, torch
from prefect import flow, task

@task
def train(path):
    rows = pandas.read_csv(path)
    features = torch.tensor(rows.filter(like="I").fillna(0).clip(0).to_numpy("float32")).log1p()
    labels = torch.tensor(rows["label"].to_numpy("float32"))
    model = torch.nn.Sequential(torch.nn.Linear(13, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())
    mlflow.set_experiment("hand-written")
    with mlflow.start_run():
        mlflow.log_params({"epochs": 5})
        for epoch in range(5):
            for batch in torch.randperm(len(rows)).split(32):
                loss = torch.nn.functional.binary_cross_entropy_with_logits(model(features[batch])[:, 0], labels[batch])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            mlflow.log_metric("loss", loss.item(), step=epoch)
        # Naming the requirements spares MLflow some seconds of inferring them.
        mlflow.pytorch.log_model(model, name="model", input_example=features[:2].numpy(), pip_requirements=["torch"])

@flow
def pipeline(path):
    train(path)

pipeline(sys.argv[1])
"""

_ROUNDS = 3


def first_steps() -> None:
    """Without servers, and with empty stores."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "wrong.yaml").write_text("name: wrong\nmodle: {}\n")
        seconds = []
        for arguments in (["--help"], ["train", "wrong.yaml"]):
            started = time.perf_counter()
            subprocess.run([*TRAINSHED, *arguments], cwd=scratch, capture_output=True)
            seconds.append(time.perf_counter() - started)
        fresh = {"TRAINSHED_HOME": f"{scratch}/home", "NUMBA_CACHE_DIR": f"{scratch}/kernels"}
        demo = timed(*TRAINSHED, "demo", "--json", cwd=Path(scratch), environment=fresh)
        linear = timed(*TRAINSHED, "demo", 'model={"family": "linear"}', "--json", cwd=Path(scratch), environment=fresh)
    metrics = [json.loads(timing.output)["metrics"] for timing in (demo, linear)]
    for name, figure in {"help": max(seconds), "demo": demo.seconds, "demo_auc": metrics[0]["test_auc"]}.items():
        note(f"overhead.{name}", figure)
    print("`--help` {:.2f} s, a recipe error {:.2f} s".format(*seconds), f"; the demo {demo.seconds:.0f} s", sep="")
    for family, own in zip(("auto", "linear"), metrics, strict=True):
        print(f"{family}: test AUC {own['test_auc']:.3f}, logloss {own['test_logloss']:.3f}")


def main() -> None:
    first_steps()
    with tempfile.TemporaryDirectory() as scratch, servers_up(folder := Path(scratch)):
        data, addresses = day_file(0, 1_000), Home.current().addresses()
        (folder / "empty.py").write_text(EMPTY_FLOW)
        (folder / "script.py").write_text(HAND_WRITTEN)
        (folder / "r.yaml").write_text(f"name: small\ndata: {{train: {data}, label: label}}\nmodel: {{family: dlrm}}\n")
        servers = {"PREFECT_API_URL": f"{addresses.prefect}/api", "MLFLOW_TRACKING_URI": addresses.mlflow}
        peer = {**servers, "PREFECT_HOME": str(folder / "client")}
        pairs = {
            "1,000-row `train` | a hand-written Prefect and MLflow script": (["train", "r.yaml"], ["script.py", data]),
            "Unchanged `retrain` | an empty Prefect flow": (["retrain", "r.yaml"], ["empty.py"]),
        }
        print("| Ours | Beside | Ours, s | Theirs, s | Median ratio | Peak MB |\n|---|---|---|---|---|---|")
        for title, (ours, theirs) in pairs.items():
            rounds = [
                (timed(*TRAINSHED, *ours, cwd=folder), timed(sys.executable, *theirs, cwd=folder, environment=peer))
                for _ in range(_ROUNDS + 1)
            ][1:]
            seconds = " | ".join(f"{median(pair[side].seconds for pair in rounds):.2f}" for side in (0, 1))
            ratio = median(us.seconds / them.seconds for us, them in rounds)
            note(f"overhead.{ours[0]}", ratio)
            print(f"| {title} | {seconds} | {ratio:.2f} | {rounds[0][0].megabytes:.0f}, {rounds[0][1].megabytes:.0f} |")


if __name__ == "__main__":
    main()
