"""Keep another recipe from training under a name that is taken."""

from trainshed.home import Home
from trainshed.runs.listing import Listing
from trainshed.runs.ownership import require_same_recipe, still_has
from trainshed.runs.stage import stage
from trainshed.tracking.registry.versions import write_notes


@stage
def claim_name(listing: Listing) -> None:
    """Refuse another recipe than the champion's, and note where its file is once that has moved."""
    registered = listing.registered
    owner = registered.recipe_file and Home.current().follow(registered.recipe_file)
    # By releasing a file, a person has said that its data belongs to the name.
    is_handed_over = any(file.digest in registered.released for file in listing.files)
    if registered.champion is not None and owner != listing.recipe_file and not is_handed_over:
        require_same_recipe(listing, registered.champion, owner)
        if owner and still_has(owner, registered.name):  # a copy may run, but the name stays with the original
            return
    if registered.exists and registered.recipe_file != listing.recipe_file:
        write_notes(registered.model_copy(update={"recipe_file": listing.recipe_file}), "recipe_file")
