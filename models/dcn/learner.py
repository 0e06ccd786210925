from trainshed.data.prepare import Prepared
from trainshed.models.dcn.network import Dcn
from trainshed.models.dcn.settings import DcnSettings
from trainshed.training.gradient import GradientLearner
from trainshed.training.settings import TrainSettings


def make_learner(data: Prepared, settings: TrainSettings, model: DcnSettings) -> GradientLearner:
    return GradientLearner(data, settings, model, Dcn, model.network_arguments())
