"""An env, a class for the config, and an artifact that is declared at import."""

import gymnasium

from tune_resume import artifact

AT_IMPORT = artifact("at_import.bin")


class Tiny(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)


class Thing:
    def __init__(self, label):
        self.label = label
