"""The families that a recipe can name."""

from importlib.metadata import entry_points

from trainshed.models.auto.settings import AutoSettings
from trainshed.models.custom.settings import CustomSettings
from trainshed.models.dcn.settings import DcnSettings
from trainshed.models.dlrm.settings import DlrmSettings
from trainshed.models.family import Family
from trainshed.models.linear.settings import LinearSettings
from trainshed.models.recommender.settings import RecommenderSettings
from trainshed.models.transformer.settings import TransformerSettings
from trainshed.models.trees.settings import TreesSettings
from trainshed.runtime.errors import suggestion

FAMILIES: dict[str, type[Family]] = {
    "auto": AutoSettings,
    "trees": TreesSettings,
    "linear": LinearSettings,
    "dlrm": DlrmSettings,
    "dcn": DcnSettings,
    "recommender": RecommenderSettings,
    "transformer": TransformerSettings,
    "custom": CustomSettings,
}
TABULAR = [name for name, family in FAMILIES.items() if family.TAKES == "table"]
ENTRY_POINTS = "trainshed.families"


def find_family(name: str) -> type[Family]:
    """Ours, or one that an installed package declares."""
    if name in FAMILIES:
        return FAMILIES[name]
    declared = entry_points(group=ENTRY_POINTS)
    if name not in declared.names:
        known = [*FAMILIES, *sorted(declared.names)]
        raise ValueError(f"family should be one of {', '.join(known)}{suggestion(name, known)}")
    family: type[Family] = declared[name].load()
    return family
