import torch
from torch import nn


class Plain(nn.Module):
    """With all that a user's module may have: buffers, dropout and a frozen weight."""

    def __init__(self, numbers, fields, width, outputs, hidden=48, dropout=0.02):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(numbers + fields * width, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, outputs)
        )
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))
        self.register_buffer("has_trained", torch.tensor(False))
        self.gain = nn.Parameter(torch.ones(1), requires_grad=False)

    def forward(self, numbers, fields):
        if self.training:
            self.batches += 1
            self.has_trained.fill_(True)
        return self.gain * self.layers(torch.cat([numbers, fields.flatten(1)], dim=1))
