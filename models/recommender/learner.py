from trainshed.data.prepare.prepared import Prepared
from trainshed.models.recommender.blend_learner import RankerLearner
from trainshed.models.recommender.paddle_learner import PaddleLearner
from trainshed.models.recommender.settings import RecommenderSettings
from trainshed.models.recommender.stage import Setting, StageLearner
from trainshed.training.settings import TrainSettings


def make_learner(data: Prepared, settings: TrainSettings, model: RecommenderSettings) -> StageLearner:
    setting = Setting(data, settings, model)
    if model.architecture == "blend":
        return RankerLearner(setting)
    return PaddleLearner(setting, model.only or "rank", None if model.only else PaddleLearner(setting, "recall"))
