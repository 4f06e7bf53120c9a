"""A look inside a `Tuner` that has been built and not yet fitted, and inside its `tuner.pkl`."""

import pickle
import re
import traceback
from pathlib import Path
from typing import Any

from pyarrow.fs import FileSystem
from ray import cloudpickle, train, tune
from ray.train import constants
from ray.tune.utils import flatten_dict

from tune_resume._record.folder import Folder

# These moved to ray.tune in 2.43.
RunConfig = getattr(tune, "RunConfig", None) or train.RunConfig
FailureConfig = getattr(tune, "FailureConfig", None) or train.FailureConfig
_OF_TUNE_CONFIG = (
    "metric",
    "mode",
    "num_samples",
    "time_budget_s",
    "search_alg",
    "scheduler",
    "max_concurrent_trials",
)


def storage_folder(path: str | Path | None, filesystem: FileSystem | None) -> Folder:
    """Return the folder in which Tune puts an experiment that has this `storage_path`."""
    default = getattr(constants, "DEFAULT_STORAGE_PATH", None) or constants._get_defaults_results_dir()
    return Folder.at(path or default, filesystem)


def param_space_being_saved() -> object:
    """Return the `param_space` of the `Tuner` that is pickling its callbacks up the stack, if any."""
    for frame, _ in traceback.walk_stack(None):
        is_tuners = frame.f_globals.get("__name__") == "ray.tune.impl.tuner_internal"
        if is_tuners and "param_space" in frame.f_locals:
            return frame.f_locals["self"].param_space
    return None


class TunerFile:
    """The contents of a `tuner.pkl`."""

    def __init__(self, data: bytes) -> None:
        self._state = pickle.loads(data)
        self.run_config = self._state["_run_config"]
        self.tune_config = self._state["_tune_config"]

    def other_keys(self, param_space: object) -> list[str]:
        """Return the keys that only one of this space and the launch's has. Tune refuses over any."""
        launched = self._state.get("__flattened_param_space_keys")
        if launched is None or param_space is None:
            return []
        return sorted(map(str, flatten_dict(param_space).keys() ^ set(launched)))

    def with_callbacks(self, callbacks: list[tune.Callback]) -> bytes:
        """Return the contents of the file with these callbacks in place of its own."""
        self.run_config.callbacks = callbacks
        return bytes(cloudpickle.dumps(self._state))


class TunerView:
    """What a new `Tuner` was given."""

    def __init__(self, tuner: tune.Tuner) -> None:
        self._tuner = tuner._local_tuner
        self._run_config = config = self._tuner._run_config
        self.name = str(config.name)
        self.folder = storage_folder(config.storage_path, config.storage_filesystem) / self.name
        self.callbacks: list[tune.Callback] = list(config.callbacks or [])

    @property
    def is_named(self) -> bool:
        """Whether the user named the experiment. Newer releases make up a name with the time."""
        trainable = re.escape(str(self._tuner.__getstate__()["__trainable_name"]))
        is_made_up = re.fullmatch(trainable + r"_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d", self.name)
        return bool(self._run_config.name) and not is_made_up

    @property
    def staging(self) -> str | None:
        """The local folder in which Ray 2.8 keeps `tuner.pkl`. Later releases write it to the storage."""
        return getattr(self._tuner, "_local_experiment_dir", None)

    def arguments(self) -> dict[str, Any]:
        """Return what decides what runs, under the names that `tune.run` has for it."""
        config = self._tuner._tune_config
        failures = self._run_config.failure_config
        return {
            **{name: getattr(config, name) for name in _OF_TUNE_CONFIG},
            "run_or_experiment": self._tuner.converted_trainable,
            "config": self._tuner.param_space,
            "stop": self._run_config.stop,
            "checkpoint_config": self._run_config.checkpoint_config,
            "callbacks": self.callbacks,
            "max_failures": failures.max_failures,
            "fail_fast": failures.fail_fast,
        }

    def add_callback(self, callback: tune.Callback) -> bytes:
        """Add a callback, and return the new contents of `tuner.pkl`."""
        self._run_config.callbacks = [*self.callbacks, callback]
        return bytes(cloudpickle.dumps(self._tuner.__getstate__()))
