"""Text in, text out: a line for each line, however long or empty."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from trainshed.models.transformer.beam import LENGTH_FACTOR, Hypothesis, translate
from trainshed.models.transformer.network import Transformer
from trainshed.models.transformer.pairs import by_length, surprises
from trainshed.models.transformer.shape import CTRANSLATE2_FOLDER, Blueprint, Search
from trainshed.runtime.arrays import map_arrays
from trainshed.runtime.columns.cells import Cells, texts_of
from trainshed.runtime.columns.frames import as_unicode, from_frame
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.tokenizer import Sentence, Tokenizer
from trainshed.runtime.errors import CellError, InputError, listing
from trainshed.runtime.parallel import cores
from trainshed.runtime.predictor import WEIGHTS_FILE
from trainshed.runtime.reading import plain_name

MOST_TOP = 100
_WORD_START = "▁"
_SENTENCE_ENDS = tuple(".!?。！？")  # noqa: RUF001
_SENTENCES_AT_ONCE = 32


class TransformerPredictor:
    """Later releases call these public methods on old models: keep them as they are."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._blueprint, self._tokenizer = folder, Blueprint.read(folder), Tokenizer.read(folder)
        weights = {name: torch.from_numpy(array) for name, array in map_arrays(folder / WEIGHTS_FILE).items()}
        self._network = Transformer(self._blueprint.layout, weights).eval()
        if torch.cuda.is_available():
            self._network.cuda()

    def _parts(self, sentence: Sentence) -> Iterator[Sentence]:
        """Of a length that the model knows, cut after a sentence if possible, or else before a word."""
        start, most = 0, self._blueprint.max_length - 1
        while len(sentence) - start > most:
            pieces = self._tokenizer.source.id_to_piece(sentence[start : start + most + 1])
            words = [at for at in range(1, most + 1) if pieces[at].startswith(_WORD_START)]
            ends = [at for at in words if pieces[at - 1].endswith(_SENTENCE_ENDS)]
            yield sentence[start : (start := start + (ends[:1] or words or [most])[-1])]
        yield from [sentence[start:]] * (start < len(sentence))

    @cached_property
    def _fast_decoder(self) -> Any:
        import ctranslate2

        return ctranslate2.Translator(str(self._folder / CTRANSLATE2_FOLDER), inter_threads=cores(), intra_threads=1)

    def _decode_fast(self, sources: list[Sentence], search: Search, top: int) -> list[list[Hypothesis]]:
        source, target = self._tokenizer.source, self._tokenizer.target
        waiting: dict[int, Any] = {}
        for rows in by_length(list(map(len, sources)), _SENTENCES_AT_ONCE):
            results = self._fast_decoder.translate_batch(
                [source.id_to_piece(sources[row]) for row in rows],
                asynchronous=True,
                beam_size=search.beam_size,
                num_hypotheses=top,
                length_penalty=search.normalize,
                disable_unk=True,
                max_input_length=0,
                min_decoding_length=0,
                max_decoding_length=LENGTH_FACTOR * (len(sources[rows[0]]) + 1),
                return_scores=top > 1,
            )
            waiting |= dict(zip(rows, results, strict=True))
        beams = []
        for row, sentence in enumerate(sources):
            found, most = waiting[row].result(), LENGTH_FACTOR * (len(sentence) + 1)
            scored = zip(found.scores or [0.0], found.hypotheses, strict=False)
            beams.append(
                [
                    Hypothesis(score, score * (len(result) + 1) ** search.normalize, target.piece_to_id(result[:most]))
                    for score, result in scored
                ]
            )
        return beams

    def _beams(self, texts: list[str], top: int) -> list[list[Hypothesis]]:
        """A long line's nth hypothesis joins the nth of each of its parts."""
        search = self._blueprint.search
        search = search.model_copy(update={"beam_size": max(search.beam_size, top)})
        lines = [list(self._parts(sentence)) for sentence in self._tokenizer.source.encode(texts, num_threads=1)]
        parts = [part for line in lines for part in line]
        is_fast = (self._folder / CTRANSLATE2_FOLDER).exists() and not torch.cuda.is_available()
        found = iter(self._decode_fast(parts, search, top) if is_fast else translate(self._network, parts, search))
        ranked = (list(zip(*islice(found, len(line)), strict=False))[:top] or [()] for line in lines)
        return [[_joined(hypothesis) for hypothesis in beam] for beam in ranked]

    def translations(self, texts: list[str]) -> list[str]:
        return self._tokenizer.texts([beam[0].pieces for beam in self._beams(texts, 1)])

    def scores(self, table: pa.Table) -> Floats:
        """The negative log-probability of each row's `target`, with both sides cropped to a length that it knows."""
        sides = self._tokenizer.pairs(*(texts_of(Cells(table), column) for column in ("source", "target")))
        sources, targets = ([sentence[: self._blueprint.max_length - 1] for sentence in side] for side in sides)
        return surprises(self._network, sources, targets)

    def predict(self, rows: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """From a table with `source`, or plain texts. With `top`, each row's best few, by its place from 0."""
        with as_unicode("source"):
            if not isinstance(rows, pa.Table | pd.DataFrame):
                columns = rows if isinstance(rows, dict) else {"source": np.atleast_1d(np.array(rows, object))}
                rows = pd.DataFrame(columns)
            table = rows if isinstance(rows, pa.Table) else from_frame(rows)
        is_unnamed = table.column_names == ["0"]  # as MLflow hands plain texts over
        texts = texts_of(Cells(table.rename_columns(["source"]) if is_unnamed else table), "source")
        if not (top := (params or {}).get("top")):
            index = None if isinstance(rows, pa.Table) else rows.index
            return pd.DataFrame({"translation": self.translations(texts)}, index, dtype="str")
        if not (isinstance(top, int) and 1 < top <= MOST_TOP):
            raise InputError(f"top: should be a whole number from 2 to {MOST_TOP}")
        found = [
            (
                row,
                rank,
                self._tokenizer.target.decode_ids(hypothesis.pieces),
                hypothesis.log_probability,
                hypothesis.score,
            )
            for row, beam in enumerate(self._beams(texts, top))
            for rank, hypothesis in enumerate(beam, 1)
        ]
        return pd.DataFrame(found, columns=["row", "rank", "translation", "log_probability", "score"])

    def predict_records(
        self, rows: list[dict[str, Any]], params: Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        sources = [_source_in(row, place) for place, row in enumerate(rows)]
        if not params and all(isinstance(source, str) for source in sources):
            return [{"translation": text} for text in self.translations(sources)]
        return self.predict(pd.DataFrame({"source": pd.Series(sources, dtype=object)}), params).to_dict("records")  # type: ignore[return-value]


def _source_in(record: dict[str, Any], place: int) -> Any:
    """A record without any key is an empty line. One with other keys alone may be a slip."""
    found = [value for key, value in record.items() if key == "source"]
    found = found or [value for key, value in record.items() if plain_name(str(key)) == "source"]
    if record and not found:
        raise CellError(place, f"there is no key 'source', only {listing(map(ascii, record))}")
    if found and isinstance(found[0], str):
        with as_unicode("source"):
            found[0].encode()
    return found[0] if found else ""


def _joined(parts: tuple[Hypothesis, ...]) -> Hypothesis:
    score, total = sum(part.score for part in parts) / max(len(parts), 1), sum(part.log_probability for part in parts)
    return Hypothesis(score, total, [piece for part in parts for piece in part.pieces])


def _load_pyfunc(path: str) -> TransformerPredictor:
    return TransformerPredictor(Path(path))
