"""A name belongs to one recipe, which may be edited, moved, or run on another machine."""

import shlex
from pathlib import Path

from trainshed.data.places import is_url
from trainshed.data.splits.lineage import SeenFile
from trainshed.home import Home
from trainshed.moves import fixed_part
from trainshed.recipe.loading import load_recipe
from trainshed.recipe.schema import Recipe
from trainshed.runs.listing import Listing
from trainshed.runtime.errors import InputError
from trainshed.runtime.errors import listing as listed
from trainshed.tracking.downloads import fetch_version


def require_free_deployments(recipe: Recipe, file: Path, deployed: str) -> None:
    """Deploying would take the schedule away from the recipe at `deployed`."""
    try:
        theirs = load_recipe(deployed := Home.current().follow(deployed))
    except InputError:
        return
    if theirs.name == recipe.name and not (_sources(recipe) & _sources(theirs) and _asks_alike(recipe, theirs)):
        raise InputError(f"{_conflict(deployed, theirs, str(file), recipe)} Give one of them another name.")


def require_same_recipe(listing: Listing, version: int, owner: str | None) -> None:
    from trainshed.exported import ExportedModel  # a retrain that skips is spared this import

    recipe, champion = listing.recipe, ExportedModel(fetch_version(listing.recipe.name, version))
    theirs = champion.origin.recipe
    seen = [file for file in champion.lineage.files if file.split == "train" and _covers(theirs, file)]
    ours = [file for file in listing.files if file.split == "train"]
    paths, their_paths = {file.path for file in ours}, {Home.current().follow(file.path) for file in seen}
    shares_data = bool(
        {file.digest for file in ours} & {file.digest for file in seen}
        or {path for path in their_paths & {*paths, *listing.unsettled} if not _is_frame(path)}
        or _sources(recipe) & _sources(theirs)
        or (listing.mode == "train" and any(map(_is_frame, paths)))  # it may be a file's rows, and continues nothing
    )
    if owner is None or _is_mapping(owner):
        is_in_place = any(Path(path).exists() for path in their_paths)
        if owner is None or _is_mapping(listing.recipe_file):  # nothing tells one DataFrame from the next
            shares_data |= any(map(_is_frame, paths | their_paths))
    else:
        is_in_place = Path(owner).exists()  # under whatever name, since an override may have given this one
    is_same_question = _asks_alike(recipe, theirs)
    is_laid_out_alike = any(old in listing.moves_since(theirs) for old in map(str, theirs.data.train))
    if shares_data and is_same_question:
        return
    if not is_in_place and (shares_data or (is_laid_out_alike and is_same_question)):
        return
    raise InputError(
        f"{_conflict(owner, theirs, listing.recipe_file, recipe)} Give it a name of its own; or, for it to take "
        f"{recipe.name} over, first run: trainshed release {recipe.name} {shlex.quote(min(paths, default='FILE'))}"
    )


def _asks_alike(one: Recipe, other: Recipe) -> bool:
    return all(getattr(one.data, key) == getattr(other.data, key) for key in ("label", "user", "item"))


def _covers(recipe: Recipe, file: SeenFile) -> bool:
    """A model's lineage also lists the files of a recipe that it took over from."""
    return any(
        not isinstance(place, str)
        or is_url(place)
        or file.path == place
        or Path(file.path).is_relative_to(fixed_part(place))
        for place in recipe.data.train
    )


def _sources(recipe: Recipe) -> set[str]:
    """The folders, globs, URLs and queries that it trains on."""
    follow = Home.current().follow
    places = (
        follow(place) if isinstance(place, str) and not is_url(place) else repr(place) for place in recipe.data.train
    )
    return {place for place in places if not _is_frame(place)}


def _is_frame(path: str) -> bool:
    """Every DataFrame of one name is stored at the same path."""
    return Path(path).parent == Home.current().frames


def _is_mapping(file: str) -> bool:
    return Path(file).parent.parts[-2:] == Home.current().cache("recipes").parts[-2:]


def still_has(file: str, name: str) -> bool:
    try:
        return not _is_mapping(file) and load_recipe(file).name == name
    except InputError:  # it may be half edited
        return Path(file).exists()


def _conflict(owner: str | None, theirs: Recipe, file: str, ours: Recipe) -> str:
    def describe(file: str | None, recipe: Recipe) -> str:
        title = "an earlier recipe" if file is None else "a recipe given in Python" if _is_mapping(file) else file
        label = f"{recipe.data.label} from " if recipe.data.label else ""
        return f"{title}, which learns {label}{listed(map(str, recipe.data.train), 3)}"

    return f"the name {ours.name} belongs to {describe(owner, theirs)}. This is {describe(file, ours)}."
