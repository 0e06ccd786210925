"""From a recipe's files to the arrays that a family trains on."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from trainshed.data.files import identify
from trainshed.data.prepare.prepared import Prepared
from trainshed.data.settings import DataSettings
from trainshed.data.source import Source
from trainshed.data.splits.cuts import Copies, select
from trainshed.data.splits.lineage import Lineage
from trainshed.data.splits.selection import Selection
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import fingerprint, publishing
from trainshed.source_code import code_digest


class Preparation(ABC):
    copies: Copies  # which copies of a row the split keeps from being both trained on and held out

    def select(
        self,
        sources: list[Source],
        settings: DataSettings,
        champion: Lineage | None = None,
        now: float = 0,
        enough_new_rows: int = 0,
        will_refit: bool = False,
    ) -> Selection:
        return select(sources, settings, champion, now, enough_new_rows, self.copies, will_refit)

    def prepare(
        self, selection: Selection, settings: DataSettings, cache: Path, parent: Path | None = None
    ) -> Prepared:
        """With `parent`, the folder of a model, keep its features and extend its vocabulary."""
        inherited = Encoder.read(parent) if parent else None
        key = fingerprint(
            [(source.folder.name, source.split) for source in selection.sources + selection.tables],
            selection.splitter,
            selection.fold,
            selection.refit,
            selection.trend,
            selection.repeated,
            selection.callers_columns,
            settings.model_dump(exclude={"train", "valid", "test", "credentials"}),
            inherited and (inherited.features, len(inherited.vocabulary)),
            inherited and selection.model_dump(include={"parent", "replay", "replay_pool", "corrected"}),
            str(parent),
            [identify(Path(file), "train", cache.with_name("digests")).digest for file in settings.vocabulary.files],
            code_digest(type(self).__module__),
        )
        folder, earlier = cache / key, selection.champions_target
        if (
            earlier
            and earlier.classes
            and not (folder.exists() and _follows(Features.read(folder).target, earlier, settings))
        ):
            folder = cache / fingerprint(key, earlier.classes)
        if folder.exists():
            os.utime(folder)
        else:
            with publishing(folder) as draft:
                draft.mkdir()
                self.build(selection, settings, parent, inherited, draft)
        return Prepared(folder)

    @abstractmethod
    def build(
        self, selection: Selection, settings: DataSettings, parent: Path | None, inherited: Encoder | None, folder: Path
    ) -> None:
        """Write the encoder, the rows and their `Contents`."""

    def facts(self, data: Prepared) -> dict[str, str]:
        """What the log and the report say of this kind alone."""
        return {}

    def suggestions(self, selection: Selection, settings: DataSettings) -> "Suggestions":
        """For `trainshed init`."""
        raise InputError("init: it writes recipes for tables and events")


class Suggestions(NamedTuple):
    task: str
    roles: dict[str, list[str]]
    left_out: dict[str, str]  # with the reason
    giveaways: list[str]


def _follows(target: Target, earlier: Target, settings: DataSettings) -> bool:
    return target.following(earlier, settings.positive).classes == target.classes
