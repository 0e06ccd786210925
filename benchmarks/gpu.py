"""Training speed of each neural family on the GPU, on generated clicks. Needs neither Prefect nor MLflow."""

import tempfile
from pathlib import Path

import torch

from benchmarks.clicks import day_file
from benchmarks.library import calls_per_second, prepared, stepper
from trainshed.data.settings import DataSettings
from trainshed.models.registry import FAMILIES, TABULAR
from trainshed.training.settings import GradientSettings, TrainSettings

_SECONDS = 5


def main() -> None:
    has_gpu = torch.cuda.is_available()
    print(torch.cuda.get_device_name() if has_gpu else "No CUDA device: these are the CPU's figures")
    settings = DataSettings(train=str(day_file(0, 1_000_000)), label="label", time="at")
    with tempfile.TemporaryDirectory() as scratch:
        data = prepared(settings, Path(scratch))
        print("| Family | Batch | Precision | Examples/s |\n|---|---|---|---|")
        for name, family in ((name, FAMILIES[name]) for name in TABULAR):
            for batch_size in (2_048, 16_384) if issubclass(family, GradientSettings) else ():
                for precision in ("fp32", "bf16") if has_gpu else ("fp32",):
                    learner = family(precision=precision).learner(data, TrainSettings(batch_size=batch_size))
                    step = stepper(learner)
                    step()  # compiles
                    rate = batch_size * calls_per_second(step, _SECONDS)
                    print(f"| {name} | {batch_size} | {precision} | {rate:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
