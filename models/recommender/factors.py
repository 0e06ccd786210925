"""Ratings as biases plus a product of factors, by alternating least squares (Zhou et al., 2008).

Only the items' are kept. A user's follow from the user's ratings, so new ratings count at once.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

Float32s = NDArray[np.float32]

WIDTH = 16
_PENALTIES = torch.tensor([12.0] * WIDTH + [4.0])  # the bias comes last
_ROUNDS = 6
_CELLS_AT_ONCE = 200_000


def solve_rows(ratings: sparse.csr_array, others: Float32s) -> Float32s:
    """Each row's factors and bias, given those of the columns."""
    sizes, solved = np.diff(ratings.indptr), np.zeros((ratings.shape[0], WIDTH + 1), np.float32)
    lengths = np.ceil(2 * np.log2(sizes.clip(1)))  # rows of about one length are padded to a block
    for length in np.unique(lengths[sizes > 0]):
        rows = np.flatnonzero((lengths == length) & (sizes > 0))
        longest = int(sizes[rows].max())
        for block in np.array_split(rows, min(-(-len(rows) * (longest + WIDTH) // _CELLS_AT_ONCE), len(rows))):
            is_given = np.arange(longest) < sizes[block, None]
            places = (ratings.indptr[block, None] + np.arange(longest)) * is_given
            known = others.take(ratings.indices[places], axis=0)
            targets = torch.from_numpy(ratings.data[places] - known[:, :, -1])[:, :, None]
            known[:, :, -1] = 1
            terms = torch.from_numpy(known).mul_(torch.from_numpy(is_given)[:, :, None])
            normal = torch.baddbmm(torch.diag(_PENALTIES), terms.mT, terms)
            solved[block] = torch.linalg.solve(normal, terms.mT @ targets)[:, :, 0].numpy()
    return solved


def fit_items(ratings: sparse.csr_array) -> Float32s:
    """`ratings` is [users, items], standardised."""
    items = np.random.default_rng(0).normal(0, 0.1, (ratings.shape[1], WIDTH + 1)).astype(np.float32)
    by_item = ratings.T.tocsr()
    items[:, -1] = by_item.sum(axis=1) / (np.diff(by_item.indptr) + 10)
    for _ in range(_ROUNDS):
        items = solve_rows(by_item, solve_rows(ratings, items))
    return items
