import numpy as np

from trainshed import Strategy


class Median(Strategy):
    def merge(self, models, rows):
        return np.median(list(models), axis=0)
