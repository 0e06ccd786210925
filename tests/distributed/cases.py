"""Trains each case of FOLDER/cases.json. The launcher runs it in every worker, and a test calls it for one."""

import json
import logging
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np

from tests.support import learner_for
from trainshed.data.prepare.prepared import Prepared
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.distributed.process_group import current_process_group
from trainshed.training.distributed.torch_group import work_in_process_group
from trainshed.training.loop import fit


def run_case(case, folder):
    """Leaves checkpoints, the reported figures and the test scores in the folder."""
    process_group, metrics = current_process_group(), {}
    learner, settings = learner_for(case["family"], Prepared(Path(case["data"])), case["model"], **case["train"])

    def report(found, update):
        metrics.update({f"{name} {update}": value for name, value in found.items() if "per_second" not in name})
        if update == case.get("spoil_at") and process_group.rank == 1:
            next(learner.network.parameters()).data += 1
        if case.get("stop_after", update) < update and not any("/" in name for name in found):
            raise KeyboardInterrupt

    try:
        fit(learner, settings, Checkpoints(folder, 2), report)
    except KeyboardInterrupt:
        return
    np.save(folder / f"scores-{process_group.rank}.npy", learner.scores("test"))
    np.savez(folder / f"weights-{process_group.rank}.npz", **learner.weights())
    (folder / f"figures-{process_group.rank}.json").write_text(json.dumps(metrics))


def run_all(launch):
    for name, case in json.loads((launch / "cases.json").read_text()).items():
        run_case(case, launch / name)


if __name__ == "__main__":
    logging.basicConfig()
    work_in_process_group(lambda: run_all(Path(sys.argv[1])), Path(sys.argv[1]), "cpu", timedelta(seconds=120))
