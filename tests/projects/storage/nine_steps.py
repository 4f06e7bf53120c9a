"""A trial of nine steps that keeps only its newest checkpoint."""

from tune_resume import RegistryCallback

from counting import count, tuner
from driver import start

start()
tuner(count, {"x": 1, "steps": 9}, callbacks=[RegistryCallback()], checkpoints={"num_to_keep": 1}).fit()
