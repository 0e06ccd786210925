"""What the machine is doing, under the names of MLflow's system metrics."""

from contextlib import suppress
from pathlib import Path

import psutil
from mlflow.system_metrics.metrics.gpu_monitor import GPUMonitor


class Gauges:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        psutil.cpu_percent()  # starts the first interval
        self._gpus: GPUMonitor | None = None
        with suppress(RuntimeError):  # there is none
            self._gpus = GPUMonitor()

    def read(self) -> dict[str, float]:
        resident = 0
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with suppress(psutil.Error):
                resident += process.memory_info().rss
        metrics = {
            "cpu_utilization_percentage": psutil.cpu_percent(),
            "system_memory_usage_megabytes": psutil.virtual_memory().used / 1e6,
            "process_memory_megabytes": resident / 1e6,
            "disk_available_megabytes": psutil.disk_usage(str(self._folder)).free / 1e6,
        }
        if self._gpus:
            self._gpus.collect_metrics()
            metrics |= self._gpus.aggregate_metrics()
            self._gpus.clear_metrics()
        return metrics
