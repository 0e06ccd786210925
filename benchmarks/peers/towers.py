"""PaddleRec's recall model as one would write it in Paddle or in PyTorch, in float32 with a compact table.

`towers.py {paddle,torch} FOLDER BATCH EPOCHS SEED` prints samples a second and the last epoch's test RMSE.
"""

import sys
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

_FIELDS = ["userid", "gender", "age", "occupation", "movieid", "title", "genres"]
_WIDTH, _LAYERS = 9, [512, 256, 128, 32]


def read(path: Path, numbers: dict[str, int]) -> list[np.ndarray]:
    """Each field's ids, padded with 0, and the labels."""
    columns: dict[str, list[list[int]]] = {name: [] for name in _FIELDS}
    labels = []
    for line in path.read_text().splitlines():
        tokens = line.split()
        for name, rows in columns.items():
            rows.append(
                [numbers.setdefault(token, len(numbers) + 1) for token in tokens if token.startswith(f"{name}:")]
            )
        labels.append(float(tokens[-1].partition(":")[2]))
    widths = [max(map(len, rows)) for rows in columns.values()]
    padded = [
        np.array([row + [0] * (width - len(row)) for row in rows])
        for rows, width in zip(columns.values(), widths, strict=True)
    ]
    return [*padded, np.array(labels, np.float32)]


def batches(arrays: list[np.ndarray], batch: int) -> Iterator[list[np.ndarray]]:
    """An epoch: shuffled once, and then sliced."""
    order = np.random.permutation(len(arrays[0]))
    shuffled = [array[order] for array in arrays]
    return ([array[start : start + batch] for array in shuffled] for start in range(0, len(order), batch))


def in_torch(size: int, train: list[np.ndarray], batch: int):
    import torch
    from torch import nn

    def tower(fields: int) -> nn.Module:
        layers = [nn.Linear(*pair) for pair in pairwise([fields * _WIDTH, *_LAYERS])]
        for layer in layers:
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
            nn.init.zeros_(layer.bias)
        return nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU())))

    torch.set_flush_denormal(True)  # Adam's moments for idle units decay into these slow numbers
    torch.manual_seed(np.random.randint(2**31))
    table = nn.EmbeddingBag(size, _WIDTH, mode="sum", padding_idx=0)
    nn.init.uniform_(table.weight, -1, 1)
    user, item = tower(4), tower(3)
    optimizer = torch.optim.Adam(nn.ModuleList([table, user, item]).parameters(), 1e-3, fused=True)

    def forward(fields):
        vectors = [table(torch.as_tensor(ids)) for ids in fields]
        return 5 * torch.cosine_similarity(user(torch.cat(vectors[:4], 1)), item(torch.cat(vectors[4:], 1)))

    def epoch() -> None:
        for *fields, labels in batches(train, batch):
            optimizer.zero_grad()
            nn.functional.mse_loss(forward(fields), torch.from_numpy(labels)).backward()
            optimizer.step()

    return epoch, torch.no_grad()(lambda fields: forward(fields).numpy())


def in_paddle(size: int, train: list[np.ndarray], batch: int):
    import paddle
    from paddle import nn

    def tower(fields: int) -> nn.Layer:
        layers = [nn.Linear(a, b, nn.initializer.Normal(std=a**-0.5)) for a, b in pairwise([fields * _WIDTH, *_LAYERS])]
        return nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU())))

    paddle.seed(np.random.randint(2**31))
    table = nn.Embedding(size, _WIDTH, padding_idx=0, weight_attr=nn.initializer.Uniform(-1, 1))
    user, item = tower(4), tower(3)
    optimizer = paddle.optimizer.Adam(1e-3, parameters=nn.LayerList([table, user, item]).parameters())

    def forward(fields):
        vectors = [table(paddle.to_tensor(ids)).sum(1) for ids in fields]
        return 5 * nn.functional.cosine_similarity(
            user(paddle.concat(vectors[:4], 1)), item(paddle.concat(vectors[4:], 1))
        )

    def epoch() -> None:
        for *fields, labels in batches(train, batch):
            nn.functional.mse_loss(forward(fields), paddle.to_tensor(labels)).backward()
            optimizer.step()
            optimizer.clear_grad()

    return epoch, paddle.no_grad()(lambda fields: forward(fields).numpy())


def main(library: str, folder: str, batch: str, epochs: str, seed: str) -> None:
    np.random.seed(int(seed))
    numbers: dict[str, int] = {}
    train, (*fields, labels) = (read(Path(folder) / side / "data.txt", numbers) for side in ("train", "test"))
    epoch, predict = {"torch": in_torch, "paddle": in_paddle}[library](len(numbers) + 1, train, int(batch))
    started = time.perf_counter()
    for _ in range(int(epochs)):
        epoch()
    rate = int(epochs) * len(train[0]) / (time.perf_counter() - started)
    print(rate, np.sqrt(np.mean((predict(fields) - labels) ** 2)))


if __name__ == "__main__":
    main(*sys.argv[1:])
