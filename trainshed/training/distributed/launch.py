"""Starting one machine's workers under torch's elastic launcher."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainshed.runtime.machine import machine_name
from trainshed.runtime.parallel import cores, when_parent_ends
from trainshed.training.settings import TrainSettings


def threads_for_each(settings: TrainSettings) -> int:
    return max(min(cores(settings.workers * 16), settings.threads or sys.maxsize) // settings.workers, 1)


@contextmanager
def launched(module: str, folder: Path, settings: TrainSettings) -> Iterator[subprocess.Popen[bytes]]:
    """Each worker runs `python -m MODULE FOLDER`. All nodes name the same folder, which serves one launch."""
    options = {
        "nnodes": settings.nodes,
        "nproc-per-node": settings.workers,
        "rdzv-backend": "c10d",
        "rdzv-endpoint": folder / "rendezvous",
        "rdzv-conf": f"store_type=file,join_timeout={settings.worker_timeout.total_seconds():.0f}",
        "local-addr": machine_name(),
        "log-dir": folder,
    }
    variables = {
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",  # it would listen on every address
        "OMP_NUM_THREADS": str(threads_for_each(settings)),
        "PYTHONSAFEPATH": "1",
    }
    if settings.nodes == 1:
        variables |= dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], socket.if_indextoname(1))  # loopback
    command = [sys.executable, "-m", __name__, *(f"--{name}={value}" for name, value in options.items())]
    folder.mkdir(parents=True, exist_ok=True)
    with (
        (folder / f"{machine_name()}.log").open("ab") as log,
        # Leaving this block closes the pipe, which ends the launcher and every worker. So does being killed.
        subprocess.Popen(
            [*command, "-m", module, folder],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | variables,
            start_new_session=True,
        ) as launcher,
    ):
        yield launcher


def end_with_the_launch() -> None:
    when_parent_ends(lambda: os._exit(1))


if __name__ == "__main__":
    end_with_the_launch()
    from torch.distributed.run import main

    main()
