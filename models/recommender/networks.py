"""The networks of both stages, for both architectures."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from trainshed.runtime.torch.layers import Mlp
from trainshed.runtime.torch.tensors import to_device


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


@torch.no_grad()
def apply(
    network: nn.Module, *inputs: Tensor | NDArray[Any], part: Callable[..., Tensor] | None = None
) -> NDArray[Any]:
    """The network, or a part of it, on whichever device it is."""
    device = device_of(network)
    return (part or network)(*(to_device(values, device) for values in inputs)).cpu().numpy()


def _as_paddle_starts(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
            nn.init.zeros_(layer.bias)


class PaddleRecall(nn.Module):
    """Two towers with a ReLU after every layer. A rating is a multiple of their cosine."""

    def __init__(self, user_width: int, item_width: int, layers: list[int], top_rating: float) -> None:
        super().__init__()
        self.user_tower, self.item_tower = Mlp([user_width, *layers]), Mlp([item_width, *layers])
        self.top_rating = top_rating
        _as_paddle_starts(self)

    def users(self, fields: Tensor) -> Tensor:
        return self.top_rating * functional.normalize(self.user_tower(fields).float())

    def items(self, fields: Tensor) -> Tensor:
        return functional.normalize(self.item_tower(fields).float())

    def forward(self, users: Tensor, items: Tensor, user_places: Tensor, item_places: Tensor) -> Tensor:
        """Each tower runs once for a user or item, however many of the pairs have it."""
        pairs = self.users(users).index_select(0, user_places), self.items(items).index_select(0, item_places)
        return (pairs[0] * pairs[1]).sum(dim=1)


class PaddleRank(nn.Module):
    """One such stack over the fields of both. A rating is a multiple of a sigmoid."""

    def __init__(self, user_width: int, item_width: int, layers: list[int], top_rating: float) -> None:
        super().__init__()
        self.stack, self.output = Mlp([user_width + item_width, *layers]), nn.Linear(layers[-1], 1)
        self.top_rating = top_rating
        _as_paddle_starts(self)

    def forward(self, users: Tensor, items: Tensor, user_places: Tensor, item_places: Tensor) -> Tensor:
        fields = torch.cat([users.index_select(0, user_places), items.index_select(0, item_places)], dim=1)
        return self.top_rating * torch.sigmoid(self.output(self.stack(fields))[:, 0].float())


class Towers(nn.Module):
    """An item is the sum of its vectors. A user is that of the items met and the attributes, bent a little.

    Their product says how much more likely the user is to meet the item than its popularity would suggest.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.bend = nn.Linear(width, width), nn.Linear(width, width)
        nn.init.zeros_(self.bend.weight)
        nn.init.zeros_(self.bend.bias)

    def forward(self, sums: Tensor) -> Tensor:
        return sums + self.bend(torch.tanh(self.hidden(sums)))  # type: ignore[no-any-return]


class Ranker(nn.Module):
    """From what the sources say of a pair to one score. It starts as a weighted sum of the first few signals."""

    def __init__(self, signals: int, start: list[float], layers: list[int]) -> None:
        super().__init__()
        self.direct = nn.Parameter(functional.pad(torch.tensor(start), (0, signals - len(start))))
        self.stack, self.output = Mlp([signals, *layers]), nn.Linear(layers[-1], 1, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(self, signals: Tensor) -> Tensor:
        return signals @ self.direct + self.output(self.stack(signals))[..., 0]  # type: ignore[no-any-return]
