import os

import filelock
import probe
from sklearn.linear_model import LogisticRegression


class Watched(LogisticRegression):
    def fit(self, features, labels):
        with filelock.FileLock(os.path.join(os.environ["LAB"], "observing")):
            probe.observe("child")
        return super().fit(features, labels)
