"""XGBoost, with Ray's callback and the best two checkpoints kept."""

import probe
import xgboost
from ray import tune
from ray.tune.integration.xgboost import TuneReportCheckpointCallback
from sklearn.datasets import load_breast_cancer


def train(config):
    probe.observe("trial")
    data = xgboost.DMatrix(*load_breast_cancer(return_X_y=True))
    report = TuneReportCheckpointCallback(frequency=1)
    xgboost.train(config, data, 4, evals=[(data, "eval")], verbose_eval=False, callbacks=[report])


kept = tune.CheckpointConfig(
    num_to_keep=2, checkpoint_score_attribute="eval-logloss", checkpoint_score_order="min"
)
space = {"objective": "binary:logistic", "max_depth": 2}
probe.finish(tune.Tuner(train, param_space=space, run_config=probe.run_config(checkpoint_config=kept)).fit())
