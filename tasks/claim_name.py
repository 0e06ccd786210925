"""Keep another recipe from training under a name that is taken."""

from trainshed.home import Home
from trainshed.runs.listing import Listing
from trainshed.runs.ownership import require_same_recipe, still_has
from trainshed.tasks.stage import stage
from trainshed.tracking.registry.versions import write_notes


@stage
def claim_name(listing: Listing) -> None:
    """Refuse another recipe than the champion's, and note where its file is once that has moved."""
    standing = listing.standing
    owner = standing.recipe_file and Home.current().follow(standing.recipe_file)
    # By releasing a file, a person has said that its data belongs to the name.
    is_handed_over = any(file.digest in standing.released for file in listing.files)
    if standing.champion is not None and owner != listing.recipe_file and not is_handed_over:
        require_same_recipe(listing, standing.champion, owner)
        if owner and still_has(owner, standing.name):  # a copy may run, but the name stays with the original
            return
    if standing.exists and standing.recipe_file != listing.recipe_file:
        write_notes(standing.model_copy(update={"recipe_file": listing.recipe_file}), "recipe_file")
