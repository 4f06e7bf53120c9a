"""What a resume does for the libraries that run beside Tune.

In the driver, `callbacks` keeps the states of the user's callbacks, and `mlflow` and `wandb` give each trial
one run across all attempts. In workers, `workers` wraps Ray Train, Lightning, XGBoost and Hugging Face's
`Trainer`, whose checkpoints and counts Tune does not manage. None of these libraries is imported for that.
"""
