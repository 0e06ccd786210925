from typing import Literal

from trainshed.models.click_settings import ClickSettings


class DlrmSettings(ClickSettings):
    family: Literal["dlrm"] = "dlrm"
