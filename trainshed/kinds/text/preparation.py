"""From parallel text to pieces."""

from pathlib import Path

from trainshed.data.files import SPLITS
from trainshed.data.prepare.prepared import Contents, Prepared, store_rows
from trainshed.data.settings import DataSettings
from trainshed.data.splits.cuts import Copies
from trainshed.data.splits.selection import CHAMPION_HAD, Selection
from trainshed.kinds.preparation import Preparation
from trainshed.kinds.text.corpus import Corpus
from trainshed.runtime.columns.names import all_columns
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import StoredRows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.encoding.vocabulary import Vocabulary
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import plain_name
from trainshed.runtime.storage import flushing

_COLUMNS = ("source", "target", "alignment")


class TextPreparation(Preparation):
    copies: Copies = None  # the corpus compares its sentences itself

    def build(
        self, selection: Selection, settings: DataSettings, parent: Path | None, inherited: Encoder | None, folder: Path
    ) -> None:
        corpus = Corpus(selection, settings, parent)
        contents = Contents(
            splits={split: StoredRows(name=split) for split in SPLITS},
            pieces=corpus.tokenizer.sizes,
            max_length=settings.max_length,
        )
        with flushing(folder):
            store_rows(corpus.encoded_parts(), selection, settings, contents, folder)
        contents.passed_over.pop(CHAMPION_HAD, None)  # the corpus counts those, since it holds some out again
        others = (
            name
            for name in all_columns(source.manifest.columns for source in selection.sources)
            if plain_name(name) not in _COLUMNS
        )
        contents.unused_columns = dict.fromkeys(others, "is no source, target or alignment")
        contents.dropped, contents.earlier_rows = dict(+corpus.dropped), selection.parents_rows
        for split in (split for split, stored in contents.splits.items() if not len(stored)):
            advice = f"left out are {contents.drops}" if split == "train" else f"add sentences, or give data.{split}"
            raise InputError(f"no pair of sentences is left for the {split} split; {advice}")
        features = Features(target=Target(column="", task="translation"), translates=True, reading=settings.reading)
        Encoder(features, Vocabulary(0)).write(folder)
        corpus.tokenizer.write(folder)
        contents.write(folder)

    def facts(self, data: Prepared) -> dict[str, str]:
        sizes = " and ".join(f"{size:,}" for size in dict.fromkeys(data.contents.pieces))
        return {"Vocabulary": f"{sizes} pieces", "Pairs left out": data.contents.drops}
