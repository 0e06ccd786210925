"""All that a family in another package imports from Trainshed. Each name loads only once it is asked for.

A family's predictor may use the names from `runtime` alone, since nothing else travels with a model.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "runtime.errors": ["InputError"],
    "runtime.arrays": ["map_arrays", "save_arrays"],
    "runtime.encoding.features": ["Features"],
    "runtime.encoding.rows": ["Rows"],
    "runtime.predictor": ["Predictor", "TabularPredictor"],
    "runtime.torch.layers": ["ClickNetwork"],
    "runtime.torch.predictor": ["NeuralPredictor"],
    "models.family": ["Family"],
    "models.click_settings": ["ClickSettings"],
    "data.prepare.prepared": ["Prepared"],
    "training.settings": ["GradientSettings", "TrainSettings"],
    "training.learner": ["PipelineLearner", "State"],
    "training.tabular": ["TabularLearner"],
    "training.torch.learner": ["GradientLearner"],
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __package__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
