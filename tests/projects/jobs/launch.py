"""A job whose trial reports what it sees of the job's runtime_env."""

import os

from tune_resume import RegistryCallback

from counting import Counter, tuner


class Reporter(Counter):
    def step(self):
        import toolbox

        seen = {name: os.environ.get(name) for name in ("FLAVOUR", "HOOKED", "SCOOPS")}
        return {**super().step(), **seen, "tool": toolbox.VERSION}


tuner(
    Reporter, {"x": 1}, stop=5, checkpoints={"checkpoint_frequency": 1}, callbacks=[RegistryCallback()]
).fit()
