"""What a team would otherwise write: LightGBM, stopped on the newest tenth and then fitted on all rows."""

import lightgbm
import numpy as np
import pandas as pd


def forecast(history: pd.DataFrame, coming: pd.DataFrame, label: str, time: str, is_binary: bool) -> np.ndarray:
    """`history` is in the order of time."""
    rows = pd.concat([history, coming], ignore_index=True).drop(columns=label)
    at = pd.to_datetime(rows.pop(time))
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude=["number", "bool"]), "category"))
    rows = rows.assign(hour=at.dt.hour, weekday=at.dt.weekday, month=at.dt.month, age=(at - at.min()).dt.days)
    known, labels, cut = rows[: len(history)], history[label], len(history) * 9 // 10

    settings = {"objective": "binary" if is_binary else "regression", "learning_rate": 0.05, "verbose": -1}
    older, newest = lightgbm.Dataset(known[:cut], labels[:cut]), lightgbm.Dataset(known[cut:], labels[cut:])
    stopped = lightgbm.train(settings, older, 2_000, [newest], callbacks=[lightgbm.early_stopping(50, verbose=False)])
    refitted = lightgbm.train(settings, lightgbm.Dataset(known, labels), stopped.best_iteration)
    return refitted.predict(rows[len(history) :])
