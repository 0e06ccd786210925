"""A model that also goes by the rows before: a GRU runs along each batch, and its state is carried to the next."""

import torch
from torch import Tensor, nn


class Recurrent(nn.Module):
    def __init__(self, numbers: int, fields: int, width: int, outputs: int, hidden: int = 32) -> None:
        super().__init__()
        self.read = nn.Linear(numbers + fields * width, hidden)
        self.memory = nn.GRU(hidden, hidden)
        self.output = nn.Linear(2 * hidden, outputs)

    def forward(self, numbers: Tensor, fields: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        rows = self.read(torch.cat([numbers, fields.flatten(1)], dim=1)).relu()
        remembered, next_state = self.memory(rows, state)
        return self.output(torch.cat([rows, remembered], dim=1)), next_state
