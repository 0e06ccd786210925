"""`TRAIN TEST LABEL METRIC OUTPUT`: AutoGluon's default preset for at most 120 s, and its answers for the test rows."""

import sys
import tempfile

import pandas as pd
from autogluon.tabular import TabularPredictor

train, test, label, metric, output = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    measure = {"logloss": "log_loss", "rmse": "root_mean_squared_error"}[metric]
    predictor = TabularPredictor(label, eval_metric=measure, path=scratch, verbosity=0)
    predictor.fit(pd.read_csv(train), time_limit=120)
    rows = pd.read_csv(test).drop(columns=label)
    if metric == "rmse":
        predictor.predict(rows).rename("prediction").to_csv(output, index=False)
    else:
        predictor.predict_proba(rows).add_prefix("probability_").to_csv(output, index=False)
