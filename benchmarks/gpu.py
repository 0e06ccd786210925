"""Training speed of each neural family on the GPU, on generated clicks. Needs neither Prefect nor MLflow."""

import tempfile
import time
from pathlib import Path

import torch

from benchmarks.clicks import day_file
from trainshed.data.ingest import ingest_all
from trainshed.data.prepare import prepare
from trainshed.data.selection import select
from trainshed.data.settings import DataSettings
from trainshed.models.registry import FAMILIES
from trainshed.training.settings import GradientSettings, TrainSettings

_SECONDS = 5


def examples_per_second(learner) -> float:
    def run(seconds: float) -> float:
        started, examples, update, loss = time.perf_counter(), 0, 0, 0
        while time.perf_counter() - started < seconds:
            batch = learner.batch(0, *divmod(update, learner.steps_per_epoch))
            loss, examples, update = learner.step(batch, update), examples + len(batch), update + 1
        float(loss)  # waits for the device
        return examples / (time.perf_counter() - started)

    run(1)
    return run(_SECONDS)


def main() -> None:
    has_gpu = torch.cuda.is_available()
    print(torch.cuda.get_device_name() if has_gpu else "No CUDA device: these are the CPU's figures")
    settings = DataSettings(train=str(day_file(0, 1_000_000)), label="label", time="at")
    with tempfile.TemporaryDirectory() as scratch:
        data = prepare(select(ingest_all(settings, Path(scratch)), settings, None, 0, 0), settings, Path(scratch))
        print("| Family | Batch | Precision | Examples/s |\n|---|---|---|---|")
        for name, family in FAMILIES.items():
            for batch_size in (2_048, 16_384) if issubclass(family, GradientSettings) else ():
                for precision in ("fp32", "bf16") if has_gpu else ("fp32",):
                    learner = family(precision=precision).learner(data, TrainSettings(batch_size=batch_size))
                    print(f"| {name} | {batch_size} | {precision} | {examples_per_second(learner):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
