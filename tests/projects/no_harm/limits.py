"""Notes the limits that are in force when it is imported."""

import functools
import os

import gymnasium

AT_IMPORT = [os.environ.get(name) for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")]
gymnasium.register("Limits-v0", entry_point=functools.partial(gymnasium.Env))
