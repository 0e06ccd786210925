"""Encoded rows on a torch device, and their lookup in the one embedding table."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainshed.runtime.encoding.rows import Rows


def to_device(values: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """To a GPU through pinned memory, so that the host goes on while the copy waits for its turn."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if device.type == "cuda" and tensor.device.type == "cpu":
        with torch.cuda.device(device):  # a new thread would take the first GPU
            return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@dataclass
class TensorRows:
    numbers: Tensor
    bins: Tensor
    ids: Tensor
    bag_sizes: Tensor
    bag_ids: Tensor
    bag_bounds: NDArray[np.int64]  # stays on the host, so that slicing never waits for the device
    labels: Tensor
    weights: Tensor
    is_first: bool = field(default=False, init=False)  # of its pass

    @classmethod
    def of(cls, rows: Rows, device: torch.device) -> "TensorRows":
        arrays = {name: getattr(rows, name) for name in ("numbers", "bins", "ids", "bag_sizes", "bag_ids", "weights")}
        arrays["labels"], bounds = rows.labels.astype(np.float32), np.append(0, rows.bag_ends)
        return cls(**{name: to_device(array, device) for name, array in arrays.items()}, bag_bounds=bounds)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "TensorRows":
        bounds = self.bag_bounds[rows.start : rows.stop + 1]
        return TensorRows(
            self.numbers[rows],
            self.bins[rows],
            self.ids[rows],
            self.bag_sizes[rows],
            self.bag_ids[bounds[0] : bounds[-1]],
            bounds - bounds[0],
            self.labels[rows],
            self.weights[rows],
        )

    def all_ids(self) -> Tensor:
        return torch.cat([self.ids.reshape(-1), self.bag_ids]) if len(self.bag_ids) else self.ids.reshape(-1)

    def field_vectors(self, looked_up: Tensor) -> Tensor:
        """From the table's rows for `all_ids` to [rows, fields, width]. A list is the mean of its values."""
        width = looked_up.shape[1]
        if not len(self.bag_ids):
            return looked_up.view(*self.ids.shape, width)
        singles, values = looked_up.split([self.ids.numel(), len(self.bag_ids)])
        sizes = self.bag_sizes.reshape(-1)
        bags = torch.repeat_interleave(sizes, output_size=len(values))
        means = values.new_zeros(len(sizes), width).index_add(0, bags, values) / sizes[:, None]
        return torch.cat([singles.view(*self.ids.shape, width), means.view(*self.bag_sizes.shape, width)], dim=1)
