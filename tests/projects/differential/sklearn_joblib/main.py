"""scikit-learn cross-validates a project's estimator in joblib's processes."""

import probe
from estimators import Watched
from ray import tune
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score


def train(config, data):
    probe.observe("trial")
    scores = cross_val_score(Watched(C=config["C"], max_iter=500), *data, cv=2, n_jobs=2)
    return {"accuracy": scores.mean(), "scores": scores}


trainable = tune.with_resources(tune.with_parameters(train, data=load_iris(return_X_y=True)), {"cpu": 2})
probe.finish(tune.Tuner(trainable, param_space={"C": 0.5}, run_config=probe.run_config()).fit())
