"""The kinds of data. Each is a package with the same four modules, which load only once they are needed."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainshed.data.settings import DataSettings
    from trainshed.kinds.evaluation import Evaluation
    from trainshed.kinds.preparation import Preparation
    from trainshed.kinds.requests import Requests
    from trainshed.kinds.screening import Screening
    from trainshed.runtime.encoding.features import Features


@dataclass
class Kind:
    name: str

    def _class(self, module: str) -> Any:
        return getattr(import_module(f"{__package__}.{self.name}.{module}"), f"{self.name.title()}{module.title()}")

    @cached_property
    def preparation(self) -> "Preparation":
        preparation: Preparation = self._class("preparation")()
        return preparation

    @cached_property
    def screening(self) -> "type[Screening[Any]]":
        screening: type[Screening[Any]] = self._class("screening")
        return screening

    @cached_property
    def evaluation(self) -> "Evaluation":
        evaluation: Evaluation = self._class("evaluation")()
        return evaluation

    @cached_property
    def requests(self) -> "Requests":
        requests: Requests = self._class("requests")()
        return requests


_KINDS = {name: Kind(name) for name in ("table", "events", "text")}


def kind_of(described: "DataSettings | Features") -> Kind:
    return _KINDS[described.kind]
