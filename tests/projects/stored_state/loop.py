"""A hand-written loop that keeps a list on its algorithm."""

import random

import project

from tune_resume import resume_or_build

from driver import EXP, start

start()
with resume_or_build(
    project.ppo(project.SavesItself), EXP, checkpoint_frequency=3, num_to_keep=1
) as algorithm:
    if not hasattr(algorithm, "draws"):
        algorithm.draws = []
    while algorithm.iteration < project.LAST_ITERATION:
        algorithm.train()
        algorithm.draws.append(random.random())
