"""Trials' configs refer to the objects of `param_space` by the names that the launch's Ray gave them."""

import contextlib

from tune_resume._experiment.experiment import Experiment
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._pickles.store import PickleStore
from tune_resume._ray import contract, placeholder_names, space


def as_at_launch(experiment: Experiment, store: PickleStore) -> contextlib.AbstractContextManager[None]:
    """Return a context in which Tune names those objects so that the recorded configs find them."""
    if _configs_load(experiment, store):
        return contextlib.nullcontext()
    contract.require("other ray")
    for algorithm in placeholder_names.ALGORITHMS:
        with placeholder_names.hashed_with(algorithm):
            if _configs_load(experiment, store):
                return placeholder_names.hashed_with(algorithm)
    return contextlib.nullcontext()  # the fault is another, which is reported where they are needed


def load_configs(experiment: Experiment, store: PickleStore, param_space: dict[str, object]) -> list[object]:
    pickler = ConfigPickler(space.resolvers_of(param_space), store.blobs)
    texts = {trial.points[-1].pickled_config for trial in experiment.in_order()}
    return [pickler.loads(text, dry=True) for text in texts]


def _configs_load(experiment: Experiment, store: PickleStore) -> bool:
    try:
        load_configs(experiment, store, store.get("param_space", dry=True))
    except Exception:
        return False
    return True
