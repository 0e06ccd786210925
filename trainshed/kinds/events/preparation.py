"""Events are a table of two ids, with a catalogue of the users and items beside it."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.data.files import Split
from trainshed.data.prepare.prepared import Prepared
from trainshed.data.prepare.spelling_scan import Scanned
from trainshed.data.prepare.tally import Tally
from trainshed.data.settings import DataSettings
from trainshed.data.splits.cuts import Copies
from trainshed.data.splits.selection import Selection
from trainshed.kinds.events.catalogue import build_catalogue, listed_ids, tally_listed
from trainshed.kinds.preparation import Suggestions
from trainshed.kinds.table.preparation import TablePreparation, add_notation, checked_columns, other_columns
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.events import ENTITY_TYPES, NEW, TESTED, VALIDATED, Catalogue, Entities
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.encoding.vocabulary import Vocabulary
from trainshed.runtime.errors import by_reason, listing


class EventsPreparation(TablePreparation):
    copies: Copies = "exact"  # the events of one user look alike, and belong in all splits

    def suggestions(self, selection: Selection, settings: DataSettings) -> Suggestions:
        return super().suggestions(selection, settings)._replace(roles={})

    def facts(self, data: Prepared) -> dict[str, str]:
        facts = {}
        for title in ENTITY_TYPES:
            features = (entities := Entities.read(data.folder / title)).encoder.features
            roles = [f"{name} ({role.replace('_', '-')})" for role, names in features.roles.items() for name in names]
            facts[title.capitalize()] = f"{len(entities) - 1:,}, described by {listing(roles) or 'their events alone'}"
            facts[f"Left out of the {title}"] = by_reason(features.left_out)
        return facts

    def _infer(self, selection: Selection, settings: DataSettings) -> tuple[Features, list[str]]:
        features = Features(
            target=Target(column=settings.label or "", task="regression", no_label=settings.no_label),
            categorical=[str(settings.user), str(settings.item)],
            has_events=True,
            value_separator=settings.value_separator,
            reading=settings.reading,
        )
        add_notation(features, selection, checked_columns(selection, settings), settings)
        return features, []

    def _check_labels(self, target: Target, selection: Selection, settings: DataSettings) -> None:
        """A rating is a number, whatever values it has."""

    def _with_ids(self, features: Features, selection: Selection, settings: DataSettings) -> list[Scanned]:
        return super()._with_ids(features, selection, settings) + listed_ids(features, selection, settings)

    def _settle(
        self, tally: Tally, encoder: Encoder, selection: Selection, settings: DataSettings
    ) -> tuple[Vocabulary, NDArray[np.int32]]:
        tally_listed(tally, encoder, selection, settings)
        return tally.settle(0)  # a held-out user has to be told from the others, though nothing was learnt about them

    def _complete(
        self,
        splits: dict[Split, Rows],
        encoder: Encoder,
        selection: Selection,
        settings: DataSettings,
        parent: Path | None,
        folder: Path,
    ) -> dict[str, int]:
        if (target := encoder.features.target).column:
            labels = np.array(
                [splits["train"].labels.min(), splits["train"].labels.max(), *(target.bounds if parent else [])]
            )
            target.bounds = float(labels.min()), float(labels.max())
            target.relevant_from = target.mean if settings.relevant_from is None else settings.relevant_from
        catalogue = build_catalogue(splits, encoder, selection, settings, Catalogue.read(parent) if parent else None)
        catalogue.write(folder)
        repeats = sum(map(len, splits.values())) - len(catalogue.events.on([NEW, VALIDATED, TESTED]).items)
        return {"events of a user and item that another row has too": repeats} if repeats else {}

    def _unused_columns(self, selection: Selection, settings: DataSettings, features: Features) -> dict[str, str]:
        tables = [table for table in (settings.users, settings.items) if table and not table.path]
        others = other_columns(
            selection, settings, features.columns + [name for table in tables for name in table.declared], {}
        )
        return {name: reason or "is no part of an event" for name, reason in others.items()}
