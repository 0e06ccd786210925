"""`python -m tests.stored.write NAME` adds this version's samples of every stored format, made from generated data.

Run it when a format changes, and leave the earlier archives as they are.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import trainshed
from tests.project import Project
from tests.support import SMALL, example_for
from trainshed.runs.job import Job
from trainshed.tracking.downloads import fetch_run_artifacts
from trainshed.tracking.registry.versions import read_registered

ROWS = 400
_CLICKS = {"embedding_dim": 4, "bottom": [4], "top": [8]}
CASES = {
    "trees": ("trees", {"leaves": 3}, {}),
    "auto": ("auto", {}, {}),
    "linear": ("linear", {"optimizer": "ftrl", "l1": 0.1}, {}),
    "dlrm": ("dlrm", _CLICKS, {}),
    "dcn-from-two-workers": ("dcn", _CLICKS | {"optimizer": "adam"}, {"workers": 2, "shard_table": True}),
    "custom": ("custom", {"network": "plain.py:Plain", "embedding_dim": 4, "options": {"hidden": 4}}, {}),
    "recommender": ("recommender", {"embedding_dim": 4, "layers": [4], "neighbours": 5}, {}),
    "paddlerec": (
        "recommender",
        {"architecture": "paddlerec", "embedding_dim": 3, "layers": [8], "precision": "fp32"},
        {},
    ),
    "transformer": ("transformer", {"embedding_dim": 8, "ffn_dim": 8, "ctranslate2": False}, {}),
}


def write_case(name, family, model, train, folder):
    folder.mkdir()
    project = Project(folder)
    project.name = name
    project.write_recipe(family, model=model, train={"epochs": 2, **train})
    project.add_day(0, rows=example_for(family, rows=ROWS)[0])
    if family == "custom":
        shutil.copy(SMALL["custom"]["network"].partition(":")[0], folder)
    result = project.train()
    trainshed.promote(name, result.version)
    asked = example_for(family, rows=5, day=1)[0]
    asked.to_csv(folder / "asked.csv", index=False)
    trainshed.predict(name, folder / "asked.csv").to_json(folder / "answers.json", double_precision=12)
    opened = trainshed.load(name)
    shutil.copytree(opened.folder, folder / "model", ignore=shutil.ignore_patterns("__pycache__"))
    judged = project.mlflow.get_run(result.run_id).data.tags["best_checkpoint"]
    shutil.copytree(fetch_run_artifacts(result.run_id, f"checkpoints/{judged}"), folder / "checkpoint")
    if opened.family.CONTINUES and opened.lineage.refitted:
        shutil.copytree(fetch_run_artifacts(result.run_id, f"checkpoints/{opened.origin.checkpoint}"), folder / "refit")
    shutil.copy(fetch_run_artifacts(result.run_id, Job.FILE), folder)
    shutil.copytree(Job.read(folder).prepared, folder / "prepared")
    (folder / "standing.json").write_text(read_registered(name).model_dump_json())


def _anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRAINSHED_HOME"] = f"{scratch}/home"
        (root := Path(scratch, "samples")).mkdir()
        for name, case in CASES.items():
            write_case(name, *case, root / name)
        for file in root.rglob("*.json"):
            file.write_text(file.read_text().replace(scratch, ""))
        with tarfile.open(Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"), "x:xz") as archive:
            archive.add(root, ".", filter=_anonymous)
