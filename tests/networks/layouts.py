import torch
from torch import nn


class Layouts(nn.Module):
    """With `is_plain`, the same values lie in order in memory."""

    def __init__(self, numbers, fields, width, outputs, is_plain=False):
        super().__init__()
        inputs, laid_out = numbers + fields * width, torch.Tensor.contiguous if is_plain else lambda values: values
        self.transposed = nn.Parameter(laid_out((torch.randn(12, inputs) / inputs**0.5).t()))
        self.rotation = nn.Parameter(laid_out(torch.linalg.qr(torch.randn(12, 12)).Q))
        self.filters = nn.Parameter(laid_out(torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last)))
        self.sliced = nn.Parameter(laid_out(torch.randn(2, 2 * outputs)[:, ::2]))
        self.register_buffer("mixing", laid_out(torch.rand(12, 12).t() / 6))
        self.register_buffer("expanded", laid_out(torch.rand(1, 12).expand(12, 12) / 6))

    def forward(self, numbers, fields):
        hidden = (torch.cat([numbers, fields.flatten(1)], dim=1) @ self.transposed @ self.rotation).tanh()
        return hidden @ (self.mixing - self.expanded) @ self.filters.flatten(1).T @ self.sliced


class Tied(nn.Module):
    def __init__(self, numbers, fields, width, outputs):
        super().__init__()
        inputs = numbers + fields * width
        self.encoder, self.again, self.decoder = nn.Linear(inputs, 8), nn.Linear(inputs, 8), nn.Linear(8, inputs)
        self.again.weight = self.encoder.weight
        self.decoder.weight = nn.Parameter(self.encoder.weight.t())
        self.output = nn.Linear(8, outputs)

    def forward(self, numbers, fields):
        hidden = self.encoder(torch.cat([numbers, fields.flatten(1)], dim=1)).tanh()
        return self.output(self.again(self.decoder(hidden)))
