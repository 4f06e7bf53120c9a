"""Takes over what unrecorded_launch.py began, after two tries that each lack an argument."""

import random

from ray import tune

from tune_resume import safe_restore

from counting import count
from driver import EXP, refusal, start

space = {"x": tune.grid_search([1, 2, 3]), "steps": 6, "drawn": tune.sample_from(lambda _: random.random())}
print(refusal(safe_restore, EXP, param_space=space), refusal(safe_restore, EXP, count))
start()
safe_restore(EXP, count, param_space=space).fit()
