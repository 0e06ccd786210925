"""pandas and TorchRec from a raw Criteo file to a model. `torchrec_dlrm.py FILE {documented,ours}` prints JSON.

`documented` is the DLRM example's default configuration; `ours` has Trainshed's default layer sizes and batch.
"""

import json
import sys
import time

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    EmbeddingLocation,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from sklearn.metrics import roc_auc_score
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.models.dlrm import DLRM

from benchmarks.peers.pandas_criteo import read_and_encode

CONFIGURATIONS = {
    "documented": {"width": 64, "bottom": [512, 256], "top": [512, 512, 256], "batch": 2_048},
    "kaggle": {"width": 16, "bottom": [512, 256, 64], "top": [512, 256], "batch": 128},
    "ours": {"width": 16, "bottom": [64], "top": [128, 64], "batch": 2_048},
}
_RATE = 0.01


class Trainer:
    """TorchRec's DLRM over FBGEMM's fused tables, which is what its sharder builds, without a collective's cost."""

    def __init__(self, sizes: list[int], width: int, bottom: list[int], top: list[int], batch: int) -> None:
        shapes = [EmbeddingBagConfig(1, width, f"t{index}", feature_names=[f"f{index}"]) for index in range(len(sizes))]
        self.model = DLRM(EmbeddingBagCollection(shapes), 13, [*bottom, width], [*top, 1])
        tables = [(size, width, EmbeddingLocation.HOST, ComputeDevice.CPU) for size in sizes]
        self.tables = SplitTableBatchedEmbeddingBagsCodegen(
            tables, optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD, learning_rate=_RATE, device=torch.device("cpu")
        )
        for weights in self.tables.split_embedding_weights():
            weights.uniform_(-(len(weights) ** -0.5), len(weights) ** -0.5)
        dense = [*self.model.dense_arch.parameters(), *self.model.over_arch.parameters()]
        self.optimizer = torch.optim.Adagrad(dense, _RATE, fused=True)
        self.batch = batch

    def logits(self, numbers: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        fields = self.tables(ids.t().reshape(-1).long(), torch.arange(ids.numel() + 1)).view(*ids.shape, -1)
        return self.model.over_arch(self.model.inter_arch(self.model.dense_arch(numbers), fields))[:, 0]

    def step(self, numbers: torch.Tensor, ids: torch.Tensor, labels: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(self.logits(numbers, ids), labels).backward()
        self.optimizer.step()

    @torch.no_grad()
    def auc(self, numbers: torch.Tensor, ids: torch.Tensor, labels: torch.Tensor) -> float:
        scores = [self.logits(*block) for block in zip(numbers.split(4_096), ids.split(4_096), strict=True)]
        return roc_auc_score(labels, torch.cat(scores))


def main(path: str, configuration: str) -> None:
    """Trains until validation AUC first falls, checking twice an epoch. Its best check counts, without the later time."""
    started = time.perf_counter()
    arrays = [torch.from_numpy(array) for array in read_and_encode(path, "pyarrow")[:3]]
    last_day = len(arrays[0]) - len(arrays[0]) // 7
    middle = (last_day + len(arrays[0]) + 1) // 2
    train, test, valid = ([array[rows] for array in arrays] for rows in np.s_[:last_day, last_day:middle, middle:])
    torch.manual_seed(0)
    trainer = Trainer((arrays[1].max(dim=0).values + 1).tolist(), **CONFIGURATIONS[configuration])
    best = {"valid_auc": 0.0}
    for half in (half for _ in range(5) for half in torch.randperm(last_day).chunk(2)):
        for rows in half.split(trainer.batch):
            trainer.step(*(array[rows] for array in train))
        if (auc := trainer.auc(*valid)) < best["valid_auc"]:
            break
        best = {"valid_auc": auc, "test_auc": trainer.auc(*test), "best_at": time.perf_counter() - started}
    print(json.dumps({**best, "seconds_after_best": time.perf_counter() - started - best["best_at"]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
