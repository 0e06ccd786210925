"""64-bit hashes. Vocabularies and splits are stored in their terms, so they must never change."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def mix(words: Keys) -> Keys:
    """SplitMix64's finaliser: a bijection in which every input bit affects every output bit."""
    words = words ^ (words >> np.uint64(30))
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def is_given(values: pa.Array) -> NDArray[np.bool_]:
    if not values.null_count:
        return np.ones(len(values), bool)
    bits = np.unpackbits(np.frombuffer(values.buffers()[0], np.uint8), bitorder="little")
    return bits[values.offset : values.offset + len(values)].view(bool)


def hash_texts(texts: pa.Array) -> Keys:
    """mix(length + sum of mix(word + position * golden)) over each text's 8-byte UTF-8 words.

    A sum, unlike a chain, can be taken over all words of all texts at once. A null hashes as "".
    """
    if len(texts) == 0:
        return np.zeros(0, np.uint64)
    texts = texts if texts.type == pa.large_string() else texts.cast(pa.large_string())
    _, offsets_buffer, bytes_buffer = texts.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64, len(texts) + 1, texts.offset * 8)
    padded = np.zeros(offsets[-1] - offsets[0] + 8, np.uint8)
    padded[:-8] = np.frombuffer(bytes_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    word_at_byte: Keys = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))

    lengths = offsets[1:] - offsets[:-1]
    if texts.null_count:
        lengths *= is_given(texts)
    if lengths.max() <= 8:  # the usual ids: the same sum, of one term
        words = word_at_byte[offsets[:-1] - offsets[0]] & _LOW_BYTES.take(lengths)
        return mix(mix(words + _GOLDEN) + lengths.astype(np.uint64))
    word_counts = np.maximum((lengths + 7) >> 3, 1)
    first_word = np.cumsum(word_counts) - word_counts
    position = np.arange(word_counts.sum()) - np.repeat(first_word, word_counts)
    words = word_at_byte[np.repeat(offsets[:-1] - offsets[0], word_counts) + 8 * position]
    words &= _LOW_BYTES[np.minimum(np.repeat(lengths, word_counts) - 8 * position, 8)]
    terms = mix(words + (position + 1).astype(np.uint64) * _GOLDEN)
    return mix(np.add.reduceat(terms, first_word) + lengths.astype(np.uint64))


def unit_interval(keys: Keys) -> NDArray[np.float64]:
    return (keys >> np.uint64(11)) / float(1 << 53)
