from trainshed.data.prepare import Prepared
from trainshed.models.dlrm.network import Dlrm
from trainshed.models.dlrm.settings import DlrmSettings
from trainshed.training.gradient import GradientLearner
from trainshed.training.settings import TrainSettings


def make_learner(data: Prepared, settings: TrainSettings, model: DlrmSettings) -> GradientLearner:
    arguments = model.model_dump(include={*model.SHAPE, "dropout"})
    return GradientLearner(data, settings, model, Dlrm, arguments)
