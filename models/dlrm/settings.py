from typing import Literal

from trainshed.models.click_settings import ClickSettings

MOST_DEFAULT_FIELDS = 100  # the network grows with their square


class DlrmSettings(ClickSettings):
    family: Literal["dlrm"] = "dlrm"
