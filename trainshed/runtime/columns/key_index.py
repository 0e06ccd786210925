"""A hash table from 64-bit keys to their positions. In NumPy, since exported models do without numba."""

import numpy as np
from numpy.typing import NDArray

from trainshed.runtime.columns.hashing import Keys


class KeyIndex:
    """Twice as fast as pandas' index, since the keys are hashes already: a key's top bits are its first slot."""

    def __init__(self, keys: Keys) -> None:
        """The keys are distinct."""
        bits = (2 * len(keys) + 1).bit_length()
        self._shift = np.uint64(64 - bits)
        self._slots = np.full(1 << bits, -1, np.int32)
        self._keys = keys if len(keys) else np.zeros(1, np.uint64)
        positions, slots = np.arange(len(keys), dtype=np.int32), (keys >> self._shift).view(np.int64)
        while len(positions):
            # Of several keys that want one free slot, the last gets it and the others move on.
            taken = self._slots.take(slots)
            self._slots[slots] = np.where(taken < 0, positions, taken)
            lost = np.flatnonzero(self._slots.take(slots) != positions)
            positions, slots = positions[lost], (slots[lost] + 1) & (len(self._slots) - 1)

    def find(self, keys: Keys) -> NDArray[np.int32]:
        """-1 for a key that is absent."""
        slots = (keys >> self._shift).view(np.int64)
        found = self._slots.take(slots)
        waiting = np.flatnonzero((self._keys.take(found) != keys) & (found >= 0))
        slots = slots[waiting]
        while len(waiting):
            slots += 1
            found[waiting] = met = self._slots.take(slots, mode="wrap")
            others = np.flatnonzero((self._keys.take(met) != keys.take(waiting)) & (met >= 0))
            waiting, slots = waiting[others], slots[others]
        return found
