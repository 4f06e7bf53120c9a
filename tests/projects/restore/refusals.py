"""Tries damaged variants of the experiment and wrong paths, among them the trial folder in argv."""

import os
import sys
from pathlib import Path

import ray
from ray import tune

from tune_resume import safe_restore

from driver import EXP, answer, refusal

root = Path(EXP).parent
paths = ["python", "ray", "blob", "format", sys.argv[1], "", "expp"]
out = [refusal(safe_restore, root / path) for path in paths]
out.append(refusal(safe_restore, EXP, lambda config: None, param_space={"other": 1}))
os.environ.update(XDG_CACHE_HOME=os.environ["HOME"], HOME=str(root))
answer([*out, isinstance(safe_restore("~/numpy/"), tune.Tuner), ray.is_initialized()])
