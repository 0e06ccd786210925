"""A raw file of 2M generated clicks to a model: the whole `trainshed train`, servers up, beside pandas and TorchRec."""

import json
import tempfile
from pathlib import Path

from benchmarks.support.clicks import criteo_file
from benchmarks.support.commands import TRAINSHED, peer_python, servers_up, timed
from benchmarks.support.targets import note


def main() -> None:
    path, warm_up = criteo_file(2_000_000), criteo_file(1_000)
    with tempfile.TemporaryDirectory() as scratch, servers_up(folder := Path(scratch)):
        (folder / "r.yaml").write_text(
            "name: clicks\ndata: {format: criteo, split: {days: 7}}\nmodel: {family: dlrm}\n"
        )
        timed(*TRAINSHED, "train", "r.yaml", f"data.train={warm_up}", "name=warm-up", cwd=folder)
        ours = timed(*TRAINSHED, "train", "r.yaml", f"data.train={path}", "--json", cwd=folder)
    print("| System | Seconds | Peak MB | Test AUC | Times ours |\n|---|---|---|---|---|")
    print(
        f"| Trainshed's defaults | {ours.seconds:.0f} | {ours.megabytes:.0f} | {json.loads(ours.output)['metrics']['test_auc']:.4f} | 1.0 |"
    )
    for configuration in ("ours", "documented"):
        theirs = timed(peer_python(), "-m", "benchmarks.peers.torchrec_dlrm", path, configuration)
        found = json.loads(theirs.output.splitlines()[-1])
        seconds = theirs.seconds - found["seconds_after_best"]
        if configuration == "ours":  # the same layer sizes
            note("file_to_model.ratio", seconds / ours.seconds)
        metrics = f"{seconds:.0f} | {theirs.megabytes:.0f} | {found['test_auc']:.4f} | {seconds / ours.seconds:.1f}"
        print(f"| TorchRec, {configuration} | {metrics} |", flush=True)


if __name__ == "__main__":
    main()
