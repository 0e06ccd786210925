"""The families that a recipe can name."""

from trainshed.models.dcn.settings import DcnSettings
from trainshed.models.dlrm.settings import DlrmSettings
from trainshed.models.family import Family
from trainshed.models.linear.settings import LinearSettings
from trainshed.models.recommender.settings import RecommenderSettings
from trainshed.models.transformer.settings import TransformerSettings

FAMILIES: dict[str, type[Family]] = {
    "linear": LinearSettings,
    "dlrm": DlrmSettings,
    "dcn": DcnSettings,
    "recommender": RecommenderSettings,
    "transformer": TransformerSettings,
}
TABULAR = [name for name, family in FAMILIES.items() if family.TAKES == "table"]
