"""The best items that a user has not met, by the inner product of vectors."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trainshed.runtime.encoding.events import Events

Float32s = NDArray[np.float32]
Items = NDArray[np.int64]  # [users, count]; 0 where there are no more

MOST_SCANNED = 50_000  # items, beyond which FAISS searches the nearest clusters alone
_CLUSTER_ITEMS = 400
_PROBED_SHARE = 1 / 12
_CELLS_AT_ONCE = 8_000_000


def is_seen(items: Items, seen: Events) -> NDArray[np.bool_]:
    keys = np.append(seen.users.astype(np.int64) << 31 | seen.items, -1)
    wanted = np.arange(len(items))[:, None] << 31 | items
    return np.asarray(keys[np.searchsorted(keys[:-1], wanted)] == wanted)


def first_unseen(items: Items, seen: Events, count: int) -> Items:
    items = np.where(is_seen(items, seen), 0, items)
    items = np.take_along_axis(items, np.argsort(items == 0, axis=1, kind="stable")[:, :count], axis=1)
    return np.pad(items, [(0, 0), (0, count - items.shape[1])])


def _in_groups(seen: Events, count: int, width: int | None = None) -> list[NDArray[np.int64]]:
    """Users with about as many items to pass over, so that one with very many does not widen the search of all."""
    sizes = np.log2(np.diff(seen.starts) + count).astype(int)
    groups = [(np.flatnonzero(sizes == size), width or 2 << int(size)) for size in np.unique(sizes)]
    return [
        part
        for users, cells in groups
        for part in np.array_split(users, min(-(-len(users) * cells // _CELLS_AT_ONCE), len(users)))
    ]


def most_popular(order: NDArray[np.int64], seen: Events, count: int) -> Items:
    found = np.zeros((len(seen.starts) - 1, count), np.int64)
    for users in _in_groups(seen, count):
        history = seen.of_users(users)
        found[users] = first_unseen(
            np.tile(order[: count + np.diff(history.starts).max()], (len(users), 1)), history, count
        )
    return found


class Search:
    def __init__(
        self,
        vectors: Float32s,
        eligible: NDArray[np.int64],
        stored: NDArray[np.uint8] | None = None,
        device: torch.device | None = None,
    ) -> None:
        self.vectors, self._device = vectors, device
        self._eligible = eligible
        self._stored = stored
        self._is_scanned = len(eligible) <= MOST_SCANNED

    @cached_property
    def _matrix(self) -> torch.Tensor:
        return torch.from_numpy(self.vectors[self._eligible]).to(self._device)

    @cached_property
    def _index(self) -> Any:
        import faiss

        if self._stored is not None:
            return faiss.deserialize_index(self._stored)
        vectors, clusters = self.vectors[self._eligible], len(self._eligible) // _CLUSTER_ITEMS
        index: Any = faiss.index_factory(vectors.shape[1], f"IVF{clusters},Flat", faiss.METRIC_INNER_PRODUCT)
        index.cp.max_points_per_centroid, index.nprobe = 64, max(round(clusters * _PROBED_SHARE), 1)
        index.train(vectors)
        index.add(vectors)
        return index

    def arrays(self) -> dict[str, NDArray[Any]]:
        if self._is_scanned:
            return {"item_vectors": self.vectors}
        import faiss

        return {"item_vectors": self.vectors, "index": faiss.serialize_index(self._index)}

    def best(self, queries: Float32s, seen: Events, count: int) -> Items:
        found, numbers = np.zeros((len(queries), count), np.int64), np.append(self._eligible, 0)
        for users in _in_groups(seen, count, len(self._eligible) if self._is_scanned else None):
            history = seen.of_users(users)
            wanted = min(count + int(np.diff(history.starts).max()), len(self._eligible))
            if self._is_scanned:
                products = torch.from_numpy(queries[users]).to(self._device) @ self._matrix.T
                places = products.topk(wanted).indices.cpu().numpy()
            else:
                places = self._index.search(queries[users], wanted)[1]  # -1 where the clusters run out
            found[users] = first_unseen(numbers[places], history, count)
        return found
