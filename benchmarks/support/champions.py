"""A champion and the checks of what arrives after it, without a flow."""

import time
from pathlib import Path

from trainshed.data.files import identify
from trainshed.data.ingest import ingest
from trainshed.evaluation.comparison import skill
from trainshed.exported import DATA_FOLDER, ExportedModel, Origin
from trainshed.kinds.registry import kind_of
from trainshed.models.fitting import fitted
from trainshed.recipe.schema import Recipe
from trainshed.tracking.packaging import save_model
from trainshed.training.checkpoints import Checkpoints


def _selected(recipe, files, cache, lineage=None):
    found = [identify(file, "train", cache / "digests") for file in files]
    sources = [ingest(file, recipe.data.reading, cache / "ingested") for file in found]
    return kind_of(recipe.data).preparation.select(sources, recipe.data, lineage, time.time())


class Champion:
    """It is trained on `files` unless `folder` has it already."""

    def __init__(self, folder: Path, files: list[Path], family: str, train=None, **data):
        self.files, self.cache = files, folder.parent / "cache"
        recipe = {"name": "champion", "data": {"train": list(map(str, files)), **data}, "model": {"family": family}}
        self.recipe = Recipe.model_validate(recipe | {"train": {"threads": 1, **(train or {})}})
        if not (folder / "model").exists():
            self._train(folder)
        self.model = ExportedModel(folder / "model")

    def _train(self, folder):
        recipe, selection = self.recipe, _selected(self.recipe, self.files, self.cache)
        selection.trend = recipe.model.TREND if recipe.data.time else selection.trend
        data = kind_of(recipe.data).preparation.prepare(selection, recipe.data, self.cache / "prepared")
        (contents := folder / Path(DATA_FOLDER).name).mkdir(parents=True, exist_ok=True)
        with fitted(recipe.family, data, recipe.train, Checkpoints(folder / "checkpoints")) as (learner, _):
            learner.export(contents)
            its_skill = skill(learner.target, learner.scores("test"), data.rows("test").labels)
        Origin(recipe=recipe, checkpoint="", rebuilt_at=0, skill=its_skill).write(contents)
        selection.lineage().write(contents)
        save_model(contents, recipe.model.as_exported(contents), folder / "model")

    def screening(self, *arrived: Path):
        files = list(dict.fromkeys([*self.files, *arrived]))
        selection = _selected(self.recipe, files, self.cache, self.model.lineage)
        return kind_of(self.recipe.data).screening(self.model, selection, self.recipe)

    def objection(self, file: Path):
        screening = self.screening(file)
        arrival = screening.arrival(next(source for source in screening.selection.sources if source.path == str(file)))
        return screening.objection(arrival, screening.sample(arrival))
