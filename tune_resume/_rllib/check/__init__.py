"""The checks of `tune_resume.check`, which try an env and a model without a cluster."""
