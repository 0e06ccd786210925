"""The families that a recipe can name."""

from trainshed.models.dcn.settings import DcnSettings
from trainshed.models.dlrm.settings import DlrmSettings
from trainshed.models.family import Family
from trainshed.models.linear.settings import LinearSettings

FAMILIES: dict[str, type[Family]] = {"linear": LinearSettings, "dlrm": DlrmSettings, "dcn": DcnSettings}
