import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainshed.runtime.columns.key_index import KeyIndex

# Small keys all want the first slot, and large ones the last, from which a search wraps around.
KEYS = st.lists(st.integers(0, 40) | st.integers(2**64 - 40, 2**64 - 1) | st.integers(0, 2**64 - 1), max_size=60)


@given(KEYS, KEYS)
def test_it_finds_keys_as_a_dict_would(keys, others):
    known = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    found = KeyIndex(np.array(list(known), np.uint64)).find(np.array(keys + others, np.uint64))
    assert found.tolist() == [known.get(key, -1) for key in keys + others]
