"""Free text as its words, word pairs and character n-grams, in any script."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.runtime.columns.bags import places_of_runs
from trainshed.runtime.columns.coded import Bag, Coded

_MOST_CHARACTERS = 5_000  # of a cell
_GRAM_LENGTHS = (3, 4)
_GRAM_MARK = "#"  # no word holds it
_TEXT_WORDS, _LEAST_TEXTS = 3, 50
# Thai, Lao, Tibetan, Myanmar and Khmer have no spaces either, but an alphabet: their n-grams stand in for words.
_UNSPACED_ALPHABETS = r"[\x{0e00}-\x{109f}\x{1780}-\x{17ff}]"
_UNSPACED = rf"(\p{{Han}}|\p{{Hiragana}}|\p{{Katakana}}|{_UNSPACED_ALPHABETS}){{4}}"

Indices = NDArray[np.int64]


class _Spacing(dict[int, str]):
    """For `str.translate`: puts spaces between words. An ideograph, a syllable or a symbol is a word by itself."""

    def __missing__(self, code: int) -> str:
        kind, name = unicodedata.category(character := chr(code)), unicodedata.name(character, "")
        if kind[0] == "S" or character in "!?" or name.startswith(("CJK", "HIRAGANA", "KATAKANA")):
            self[code] = f" {character} "
        else:
            self[code] = character if kind[0] in "LMN" else "" if character in "'\u2019" else " "
        return self[code]


_SPACING = _Spacing()


def is_free_text(column: Coded) -> bool:
    """Many different cells of several words. A few that repeat are ids, however long."""
    texts = column.texts.drop_null()
    is_phrase = pc.or_(
        pc.greater_equal(pc.list_value_length(pc.utf8_split_whitespace(texts)), _TEXT_WORDS),
        pc.match_substring_regex(texts, _UNSPACED),
    )
    return bool(is_phrase.true_count >= max(np.count_nonzero(~column.is_null[column.codes]) / 10, _LEAST_TEXTS))


def _once_each(owners: Indices, codes: Indices) -> tuple[Indices, Indices]:
    firsts = np.sort(np.unique(owners << 32 | codes, return_index=True)[1])
    return owners[firsts], codes[firsts]


def _grams(words: list[str]) -> tuple[pa.DictionaryArray, Indices]:
    """Those of each word, whose ends are marked, and how many each has."""
    grams = [
        [
            _GRAM_MARK + marked[start : start + length]
            for length in _GRAM_LENGTHS
            for start in range(len(marked) - length + 1)
        ]
        if len(marked) > 4
        else []
        for marked in map("<{}>".format, words)
    ]
    listed = pa.array(grams, pa.list_(pa.string()))
    return listed.flatten().dictionary_encode(), np.asarray(pc.list_value_length(listed), np.int64)


def phrases(column: Coded) -> Bag:
    """A cell's words and pairs have values of unit length together, and so have its n-grams."""
    cells = [
        unicodedata.normalize("NFKC", text[:_MOST_CHARACTERS]).casefold().translate(_SPACING).split() if text else []
        for text in column.texts.to_pylist()
    ]
    listed = pa.array(cells, pa.list_(pa.string()))
    coded, owners = listed.flatten().dictionary_encode(), np.asarray(pc.list_parent_indices(listed), np.int64)
    words, codes = coded.dictionary, np.asarray(coded.indices, np.int64)

    is_pair = owners[1:] == owners[:-1]
    pairs, pair_codes = np.unique((codes[:-1] << 32 | codes[1:])[is_pair], return_inverse=True)
    pair_texts = pc.binary_join_element_wise(words.take(pairs >> 32), words.take(pairs & 0xFFFFFFFF), " ")
    pair_owners, pair_codes = _once_each(owners[1:][is_pair], pair_codes)
    owners, codes = _once_each(owners, codes)
    grams, counts = _grams(words.to_pylist())
    gram_codes = np.asarray(grams.indices)[places_of_runs((np.cumsum(counts) - counts)[codes], counts[codes])]

    # [kinds, distinct cells]: each row gathers its cell's three runs.
    counted = (owners, None), (pair_owners, None), (owners, counts[codes])
    sizes = np.array([np.bincount(cell, weights, len(cells)) for cell, weights in counted], np.int64)
    starts, norms = np.cumsum(sizes).reshape(sizes.shape) - sizes, np.array([*[sizes[0] + sizes[1]] * 2, sizes[2]])
    tokens = np.concatenate([codes, pair_codes + len(words), gram_codes + len(words) + len(pairs)], dtype=np.int32)
    starts, sizes, norms = (runs.T[column.codes] for runs in (starts, sizes, norms))
    texts = pa.concat_arrays([words, pair_texts, grams.dictionary, pa.nulls(1, pa.string())])
    return Bag(
        Coded(texts, tokens[places_of_runs(starts.ravel(), sizes.ravel())]),
        sizes.sum(axis=1),
        np.repeat(norms.clip(1).astype(np.float32).ravel() ** -0.5, sizes.ravel()),
    )
