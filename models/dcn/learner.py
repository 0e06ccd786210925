from trainshed.data.prepare.prepared import Prepared
from trainshed.models.dcn.network import Dcn
from trainshed.models.dcn.settings import DcnSettings
from trainshed.training.settings import TrainSettings
from trainshed.training.torch.learner import GradientLearner


def make_learner(data: Prepared, settings: TrainSettings, model: DcnSettings) -> GradientLearner:
    return GradientLearner(data, settings, model, Dcn, model.network_arguments())
