"""For each item, how much meeting it speaks for meeting each of a few others."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from trainshed.compiled import kernel
from trainshed.runtime.parallel import ordered_map

_MOST_FOR_EASE = 5_000  # its time grows with the cube of the items
_LONGEST_HISTORY = 1_000  # a longer one, as of a crawler, says little of any pair and costs its square
_SHRINKAGE = 10
_ITEMS_AT_ONCE = 2_000

Int32s = NDArray[np.int32]


def fit_neighbours(met: sparse.csr_array, count: int, ease_l2: float) -> sparse.csr_array:
    """From [users, items] of ones to [items, items]."""
    by_item, items = met.T.tocsr(), met.shape[1]
    count = min(count, items)
    if items <= _MOST_FOR_EASE:
        related, weights = _ease(torch.from_numpy((by_item @ met).toarray()), count, ease_l2)
    else:
        related, weights = np.zeros((items, count), np.int32), np.zeros((items, count), np.float32)
        arrays = [array.astype(np.int32, copy=False) for of in (met, by_item) for array in (of.indptr, of.indices)]

        def fill(start: int) -> None:
            run = slice(start, start + _ITEMS_AT_ONCE)
            _cosines(arrays[0], arrays[1], arrays[2], arrays[3], start, related[run], weights[run])

        list(ordered_map(fill, range(0, items, _ITEMS_AT_ONCE)))
    is_kept = weights != 0
    starts = np.append(0, is_kept.sum(axis=1).cumsum()).astype(np.int32)
    return sparse.csr_array((weights[is_kept], related[is_kept], starts), (items, items))


def _ease(together: torch.Tensor, count: int, l2: float) -> tuple[Int32s, NDArray[np.float32]]:
    """Steck (2019): a ridge regression of each item on all others, in closed form. The largest weights are kept."""
    together.diagonal().add_(l2)
    inverse = torch.linalg.inv(together)
    weights = (inverse / -inverse.diagonal()).fill_diagonal_(0)
    related = weights.abs().topk(count).indices
    return related.int().numpy(), weights.gather(1, related).numpy()


@kernel
def _cosines(
    user_starts: Int32s,
    user_items: Int32s,
    item_starts: Int32s,
    item_users: Int32s,
    first: int,
    related: Int32s,
    weights: NDArray[np.float32],
) -> None:
    together, touched = np.zeros(len(item_starts) - 1, np.float32), np.empty(len(item_starts) - 1, np.int32)
    for row in range(len(related)):
        item, found = first + row, 0
        for user in item_users[item_starts[item] : item_starts[item + 1]]:
            if user_starts[user + 1] - user_starts[user] <= _LONGEST_HISTORY:
                for other in user_items[user_starts[user] : user_starts[user + 1]]:
                    if other != item:
                        touched[found] = other
                        found += together[other] == 0
                        together[other] += 1
        cosines, item_count = np.empty(found, np.float32), float(item_starts[item + 1] - item_starts[item])
        for place in range(found):
            other = touched[place]
            cosines[place] = together[other] / (
                np.sqrt(item_count * (item_starts[other + 1] - item_starts[other])) + _SHRINKAGE
            )
            together[other] = 0
        for place, best in enumerate(np.argsort(-cosines, kind="mergesort")[: related.shape[1]]):
            related[row, place], weights[row, place] = touched[best], cosines[best]
