"""One trial that its scheduler gives a second CPU, and that reports how many it has."""

from listeners import two_cpus_once
from ray.tune.schedulers import ResourceChangingScheduler

from tune_resume import RegistryCallback

from counting import Counter, tuner
from driver import start


class Sized(Counter):
    def step(self):
        return super().step() | {"cpus": self.trial_resources.required_resources["CPU"]}


start()
scheduler = ResourceChangingScheduler(resources_allocation_function=two_cpus_once)
checkpoints = {"checkpoint_frequency": 1}
tuner(
    Sized, {"x": 1}, callbacks=[RegistryCallback()], stop=7, checkpoints=checkpoints, scheduler=scheduler
).fit()
