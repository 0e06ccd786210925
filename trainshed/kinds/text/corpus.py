"""From parallel text to rows with three lists each: the source's pieces, the target's, and the links between them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, cycle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.data.prepare.encoding import EncodedPart
from trainshed.data.settings import DataSettings
from trainshed.data.source import Part
from trainshed.data.splits.lineage import TEST, TRAIN, UNUSED, VALID
from trainshed.data.splits.selection import BAD_ROWS, Selection
from trainshed.runtime.columns.cells import Cells, texts_of
from trainshed.runtime.columns.hashing import Keys, hash_texts, mix
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.tokenizer import LINK_BITS, Sentence, Tokenizer, flattened, learn_pieces
from trainshed.runtime.errors import InputError
from trainshed.runtime.settings import as_list

MOST_HELD_OUT = 2_000  # of each split that is cut from the training files

Splits = NDArray[np.int8]

_LANGUAGES = ["source", "target"]
_INVISIBLE = r"[\p{Cc}\p{Cf}\x{2581}\x{FFFD}]"  # SentencePiece drops these, or reads them as spaces
_MOST_TO_LEARN_FROM = 1_000_000  # pairs
_ROWS_AT_ONCE = 20_000
_SMALL_WORDS = re.compile(r"a|an|the|and|but|or|nor|as|at|by|for|in|of|on|to|up|via|with|from")
_LINKS = re.compile(r"\s*(\d{1,4}-\d{1,4}(\s+|$))*")


def loose_keys(texts: list[str]) -> Keys:
    """The same for texts that differ only in case, spacing, invisible characters or Unicode's form."""
    folded = ["".join(unicodedata.normalize("NFKD", text).casefold().split()) for text in texts]
    return hash_texts(pc.replace_substring_regex(pa.array(folded, pa.large_string()), _INVISIBLE, ""))


def title_case(text: str) -> str:
    def capital(word: re.Match[str]) -> str:
        return word[0] if word.start() and _SMALL_WORDS.fullmatch(word[0]) else word[0][0].upper() + word[0][1:]

    return re.sub(r"\w[\w']*", capital, text)


def rows_of(sources: list[Sentence], targets: list[Sentence], links: list[list[int]] | None = None) -> Rows:
    count = len(sources)
    ids, sizes = flattened(list(chain.from_iterable(zip(sources, targets, links or [[]] * count, strict=True))))
    sizes, nothing = sizes.reshape(count, 3), np.zeros((count, 0))
    return Rows(
        nothing.astype(np.float32),
        nothing.astype(np.uint8),
        nothing.astype(np.int32),
        sizes,
        np.cumsum(sizes.sum(axis=1)),
        ids,
        np.zeros(count),
        np.ones(count, np.float32),
    )


class Corpus:
    def __init__(self, selection: Selection, settings: DataSettings, parent: Path | None) -> None:
        self._settings, self._parts = settings, selection.parts()
        self.dropped: Counter[str] = Counter()
        self._splits = np.split(self._choose(selection), np.cumsum([part.size for part in self._parts]))
        if parent:
            self.tokenizer = Tokenizer.read(parent)
        elif settings.vocabulary.files:
            self.tokenizer = Tokenizer.of_files(map(Path, settings.vocabulary.files))
        else:
            self.tokenizer = self._learn()

    def _keys(self, column: str) -> Keys:
        return np.concatenate([part.source.row_keys(column)[part.span] for part in self._parts])

    def _loose_keys(self, column: str) -> Keys:
        def keys(cells: Cells) -> Keys:
            return loose_keys(texts_of(cells, column))

        return np.concatenate(
            [part.source.derived(f"loose-{column}", np.uint64, keys)[part.span] for part in self._parts]
        )

    def _leave_out(self, splits: Splits, rows: NDArray[np.int64], reason: str) -> None:
        splits[rows] = UNUSED
        self.dropped[reason] += len(rows)

    def _choose(self, selection: Selection) -> Splits:
        """A warm start is also judged on old held-out sentences, so that it cannot forget unnoticed."""

        def splits_with(**changes: object) -> Splits:
            changed = selection.model_copy(update=changes)
            return np.concatenate([changed.splits(part) for part in self._parts])

        splits, is_new = splits_with(parent=None), splits_with(replay=0.0) != UNUSED
        is_wanted = splits_with() != UNUSED if selection.replay else is_new
        exact = [self._keys(column) for column in _LANGUAGES]
        header = hash_texts(pa.array(_LANGUAGES))
        self._leave_out(splits, np.flatnonzero((exact[0] == header[0]) & (exact[1] == header[1])), "headers")
        loose = [self._loose_keys(column) for column in _LANGUAGES]

        def alike(rows: NDArray[np.bool_], others: NDArray[np.bool_]) -> NDArray[np.int64]:
            """Those of the rows that share a side with one of the others."""
            shared = [np.isin(keys[rows], np.setdiff1d(keys[others], loose_keys([""]))) for keys in loose]
            return np.flatnonzero(rows)[shared[0] | shared[1]]

        is_split = np.concatenate([np.full(part.size, part.source.split == "train") for part in self._parts])
        copies = alike(is_split & is_new & (splits > TRAIN), (splits == TRAIN) & ~is_new)
        self._leave_out(splits, copies, "held out but like a pair learnt before")
        self._leave_out(splits, np.flatnonzero((splits == TRAIN) & ~is_wanted), "learnt before")
        for split in (VALID, TEST):
            found = np.flatnonzero((splits == split) & is_split)
            # In the order of their hashes, so that the cap takes a sample of all files.
            found = found[np.argsort(exact[0][found], kind="stable")]
            firsts = np.sort(np.unique(loose[0][found], return_index=True)[1])
            self._leave_out(splits, np.delete(found, firsts), "held out with a repeated source")
            found = found[firsts]
            is_favoured = is_new[found] & (np.cumsum(is_new[found]) <= MOST_HELD_OUT // 2)
            surplus = found[np.argsort(~is_favoured, kind="stable")[MOST_HELD_OUT:]]
            self._leave_out(splits, surplus, f"held out beyond the {MOST_HELD_OUT:,} that are used")
        self._leave_out(splits, alike(splits == TRAIN, splits > TRAIN), "also held out")
        if self._settings.deduplicate:
            training = np.flatnonzero(splits == TRAIN)
            firsts = np.unique(mix(exact[0][training]) + exact[1][training], return_index=True)[1]
            self._leave_out(splits, np.delete(training, firsts), "repeated")
        return splits

    def _texts(self, part: Part, rows: NDArray[np.int64], splits: Splits) -> tuple[list[str], list[str]]:
        with part.cells(rows) as cells:
            sources, targets = texts_of(cells, "source"), texts_of(cells, "target")
        capitals, titles = self._settings.all_caps_every, self._settings.title_case_every
        for at in np.flatnonzero(splits == TRAIN).tolist() if capitals or titles else []:
            line = part.span.start + int(rows[at])
            if capitals and line % capitals == 0:
                sources[at], targets[at] = sources[at].upper(), targets[at].upper()
            elif titles and line % titles == 1:
                sources[at] = title_case(sources[at])
        return sources, targets

    def _learn(self) -> Tokenizer:
        total, random = sum(int((splits == TRAIN).sum()) for splits in self._splits), np.random.default_rng(0)
        languages: tuple[list[str], list[str]] = [], []
        for part, splits in zip(self._parts, self._splits, strict=False):
            rows = np.flatnonzero((splits == TRAIN) & (random.random(len(splits)) * total < _MOST_TO_LEARN_FROM))
            for language, texts in zip(languages, self._texts(part, rows, splits[rows]), strict=True):
                language += filter(str.strip, texts)
        if not all(languages):
            self._check_first_lines()
            raise InputError("data.train: no line has both a source and a target")
        wanted = self._settings.vocabulary
        sizes = as_list(wanted.size or int(np.clip(round(total**0.5 / 25) * 1_000, 1_000, 32_000)))
        corpora = [chain(*languages)] if wanted.joint else languages
        return Tokenizer([learn_pieces(corpus, size) for corpus, size in zip(corpora, cycle(sizes))])

    def _check_first_lines(self) -> None:
        with self._parts[0].cells() as cells:
            self._reject_untabbed(cells)

    def _reject_untabbed(self, cells: Cells) -> None:
        lacks_tab = np.asarray(cells.table[cells.field("target").name].is_null()) & cells.is_filled("source")
        cells.reject(lacks_tab, "source", "and no target, as after a tab; correct it, or set data.bad_rows: skip")

    def _links(self, cells: Cells, sources: list[Sentence], targets: list[Sentence]) -> list[list[int]] | None:
        if not (cells.has("alignment") and cells.is_filled("alignment").any()):
            return None
        links, is_wrong = [], np.zeros(len(cells), bool)
        for row, text in enumerate(texts_of(cells, "alignment")):
            is_wrong[row] = not _LINKS.fullmatch(text)
            pairs = [] if is_wrong[row] else [tuple(map(int, link.split("-"))) for link in text.split()]
            is_wrong[row] |= any(left > len(sources[row]) or right > len(targets[row]) for left, right in pairs)
            links.append(sorted({left << LINK_BITS | right for left, right in pairs}))
        cells.reject(is_wrong, "alignment", "which is not links such as 0-1 between the sentences' pieces")
        settings = self._settings
        if any(links) and (not settings.vocabulary.files or settings.all_caps_every or settings.title_case_every):
            raise InputError("links are between pieces, and so need data.vocabulary.files, and no change of case")
        return links

    def encoded_parts(self) -> Iterator[EncodedPart]:
        for number, (part, splits) in enumerate(zip(self._parts, self._splits, strict=False)):
            used = np.flatnonzero(splits != UNUSED)
            for start in range(0, len(used), _ROWS_AT_ONCE):
                yield self._encode(number, part, used[start : start + _ROWS_AT_ONCE])

    def _encode(self, number: int, part: Part, used: NDArray[np.int64]) -> EncodedPart:
        splits = self._splits[number][used]
        sources, targets = self.tokenizer.pairs(*self._texts(part, used, splits))
        with part.cells(used) as cells:
            self._reject_untabbed(cells)
            rows = rows_of(sources, targets, self._links(cells, sources, targets))
        lengths = rows.bag_sizes[:, :2]
        is_empty = (lengths.min(axis=1) == 0) & ~cells.bad
        is_long = (lengths.max(axis=1) >= self._settings.max_length) & (splits == TRAIN) & ~(is_empty | cells.bad)
        self.dropped.update({"with an empty side": int(is_empty.sum()), "over data.max_length": int(is_long.sum())})
        kept = np.flatnonzero(~(is_empty | is_long | cells.bad))
        return EncodedPart(
            number,
            part,
            rows[kept],
            used[kept],
            splits[kept],
            splits[kept] == TRAIN,
            Counter({BAD_ROWS: int(cells.bad.sum())}),
        )
