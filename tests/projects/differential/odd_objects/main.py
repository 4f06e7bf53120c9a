"""A config object that grows whatever it is asked for, and modules that must not be woken."""

import importlib.util
import sys

import probe
import ray
from ray import tune


class Growing:
    def __getattr__(self, name):
        if name in ("__deepcopy__", "__setstate__", "__getstate__") or name.startswith("__array"):
            raise AttributeError(name)
        return vars(self).setdefault(name, Growing())

    def __repr__(self):
        return f"Growing({sorted(vars(self))})"


@ray.remote(num_cpus=0)
class Store:
    def get(self):
        return 7


def train(config, store):
    probe.observe("trial")
    return {"stored": ray.get(store.get.remote()), "options": repr(config["options"])}


spec = importlib.util.find_spec("sleeper")
spec.loader = importlib.util.LazyLoader(spec.loader)
sys.modules["sleeper"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["sleeper"])
sys.modules["blocked"] = None

trainable = tune.with_parameters(train, store=Store.remote())
probe.finish(tune.Tuner(trainable, param_space={"options": Growing()}, run_config=probe.run_config()).fit())
