"""One exported model that scores pairs and recommends, in the original ids."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from trainshed.models.recommender.blend import BlendEngine, Sources, TowerEngine, TowerInputs, make_ranker
from trainshed.models.recommender.engine import Engine, Popularity
from trainshed.models.recommender.lookups import Users
from trainshed.models.recommender.networks import Towers
from trainshed.models.recommender.paddle import NETWORKS, PaddleEngine, PaddleInputs, Trained
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.coded import Coded
from trainshed.runtime.columns.frames import from_records, refuse_misnamed
from trainshed.runtime.columns.notation import Floats, matches
from trainshed.runtime.encoding.empty_rows import as_records
from trainshed.runtime.encoding.events import KNOWN, Catalogue, Events, Numbering, Numbers
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import InputError
from trainshed.runtime.predictor import TabularPredictor
from trainshed.runtime.torch.predictor import Architecture

DEFAULT_TOP = 10
MOST_TOP = 1_000
_USERS_AT_ONCE = 512


def rate_pairs(engine: Engine, users_of: Callable[[Numbers], Users], users: Numbers, items: Numbers) -> Floats:
    """Each user's history is gone through once, however many pairs have it."""
    order, ratings = np.argsort(users, kind="stable"), np.empty(len(users))
    numbers, starts, owners = np.unique(users[order], return_index=True, return_inverse=True)
    for first in range(0, len(numbers), _USERS_AT_ONCE):
        last = first + _USERS_AT_ONCE
        run = slice(starts[first], starts[last] if last < len(starts) else None)
        pairs = owners[run] - first, items[order[run]].astype(np.int64)
        ratings[order[run]] = engine.rate(users_of(numbers[first:last]), *pairs)
    return ratings


class RecommenderPredictor(TabularPredictor):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._catalogue, self._numbering = Catalogue.read(folder), Numbering(self.encoder)
        self._user, self._item = self.encoder.features.categorical
        self._target = self.encoder.features.target
        with torch.random.fork_rng(devices=[]):
            self._engine = self._load_engine(**Architecture.read(folder).arguments)

    def _load_engine(
        self, architecture: str, embedding_dim: int, layers: list[int], top_rating: float, candidates: int
    ) -> Engine:
        stored, popularity = self.weights, Popularity(self.weights["popularity"], self._catalogue)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        if architecture == "paddlerec":
            inputs = PaddleInputs(self._catalogue)
            stages = {
                stage: Trained.load(inputs.network(stage, embedding_dim, layers, top_rating), stored, stage, device)
                for stage in NETWORKS
                if f"{stage}.table" in stored
            }
            return PaddleEngine(stages, inputs, popularity, candidates, stored)
        recall, ranker = Trained.load(Towers(embedding_dim), stored, "recall", device), make_ranker(layers).to(device)
        ranker.load_state_dict({name: torch.from_numpy(stored[f"rank.{name}"]) for name in ranker.state_dict()})
        towers = TowerEngine(recall.network, recall.table, TowerInputs(self._catalogue), popularity, candidates, stored)
        return BlendEngine(
            towers, Sources.load(stored), ranker.eval(), stored["rating_weights"], self._target, candidates
        )

    def _known(self, numbers: Numbers) -> Users:
        events = self._catalogue.events.of_users(numbers)
        return Users.of(numbers, self._catalogue, events.on(KNOWN), events)

    def _asking(self, cells: Cells) -> Users:
        """The user of each row. One that the model has no attributes for is taken as the row describes."""
        users, entities = self._known(self._numbering.read("users", cells)), self._catalogue.users
        cells.check()
        given = [column for column in entities.encoder.features.columns if cells.has(column)]
        if given and not users.is_described.all():
            is_given = np.any([cells.is_filled(column) for column in given], axis=0) & ~users.is_described
            both = Rows.joined([users.attributes, entities.encode(cells.table)])
            users.attributes = both[np.arange(len(users)) + len(users) * is_given]
            users.is_described |= is_given
        return users

    def logits(self, rows: Rows) -> Floats:
        users, items = self._numbering.numbers[rows.ids].T
        return (rate_pairs(self._engine, self._known, users, items)[:, None] - self._target.mean) / self._target.scale

    def scores(self, table: pa.Table) -> Floats:
        cells = Cells(table, self.encoder.features.notation)
        numbers, items = self._numbering.numbers[self.encoded(table).ids].T
        is_stored = self._catalogue.users.is_described[numbers] > 0
        if not any(map(cells.has, self._catalogue.users.encoder.features.columns)):
            is_stored[:] = True
        ratings, strangers = np.empty(len(items)), np.flatnonzero(~is_stored)
        ratings[is_stored] = rate_pairs(self._engine, self._known, numbers[is_stored], items[is_stored])
        if len(strangers):
            asking, places = self._asking(cells), strangers.astype(np.int32)
            ratings[strangers] = rate_pairs(self._engine, asking.__getitem__, places, items[strangers])
        return ratings

    @cached_property
    def _has_integer_items(self) -> bool:
        texts = self._numbering.texts("items", np.arange(1, self._numbering.count("items")))
        return bool(matches(texts, r"^(0|-?[1-9]\d{0,17})$").all())

    def recommend(self, table: pa.Table, top: int) -> pa.Table:
        """Rows of `user`, `rank`, `item` and `score`. A user who has seen nearly all gets fewer."""
        if not (isinstance(top, int) and 1 <= top <= MOST_TOP):
            raise InputError(f"top: should be a whole number from 1 to {MOST_TOP:,}")
        cells = Cells(table, self.encoder.features.notation)
        items, scores = self._engine.top(self._asking(cells), top)
        owners, ranks = np.nonzero(items)
        texts = self._numbering.texts("items", items[owners, ranks])
        users = table[cells.field(self._user).name].take(owners)
        return pa.table(
            {
                "user": users.cast(users.type.value_type) if pa.types.is_dictionary(users.type) else users,
                "rank": ranks + 1,
                "item": texts.cast(pa.int64()) if self._has_integer_items else texts,
                "score": scores[owners, ranks],
            }
        )

    def ranked(self, users: pa.Array, history: pa.Table, top: int) -> pa.Array:
        """For the gate: `top` ids for each user, null where there are no more, given `place`, `item` and `label`."""
        numbers = self._numbering.find("users", Coded.of(users.cast(pa.string())))
        items = self._numbering.find("items", Coded.of(history["item"].combine_chunks().cast(pa.string())))
        owners, labels = (np.asarray(history[name])[items > 0] for name in ("place", "label"))
        events = Events.of(owners, items[items > 0], labels, np.zeros(len(owners), np.int8), len(numbers))
        found = self._engine.top(Users.of(numbers, self._catalogue, events), top)[0]
        return self._numbering.texts("items", found.ravel())

    def predict(self, rows: pd.DataFrame | pa.Table, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Rows with items are scored, and rows without get recommendations."""
        table = rows if isinstance(rows, pa.Table) else self.table_of(rows)
        cells = Cells(table, self.encoder.features.notation)
        if cells.has(self._item) and (cells.is_filled(self._item).any() or cells.is_blank().all()):
            answers = self._answers(table)
            return answers if isinstance(rows, pa.Table) else answers.set_axis(rows.index)
        refuse_misnamed(cells, [self._item], needs_any=False)
        cells.check()
        return pd.DataFrame(self.recommend(table, (params or {}).get("top", DEFAULT_TOP)).to_pandas())

    def predict_records(
        self, rows: list[dict[str, Any]], params: Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        described = self._catalogue.users.encoder.features
        wanted, trained = self.columns + described.columns, self.encoder.features.notation | described.notation
        return as_records(self.predict(from_records(rows, wanted, trained), params))


def _load_pyfunc(path: str) -> RecommenderPredictor:
    return RecommenderPredictor(Path(path))
