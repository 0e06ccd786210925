import time
from pathlib import Path

import torch
from torch import nn


class Paced(nn.Module):
    """From its 320th batch on it crawls for as long as a file exists, so a test can catch it in mid-run."""

    def __init__(self, numbers, fields, width, outputs, brake=""):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(numbers + fields * width, 16), nn.ReLU(), nn.Linear(16, outputs))
        self.brake, self.batches = Path(brake), 0

    def forward(self, numbers, fields):
        self.batches += self.training
        if self.training and self.batches >= 320 and self.brake.exists():
            time.sleep(0.4)
        return self.layers(torch.cat([numbers, fields.flatten(1)], dim=1))
