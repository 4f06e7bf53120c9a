"""A look inside a `Tuner` that has been built and not yet fitted."""

from __future__ import annotations

import re
import traceback
from pathlib import Path
from typing import Any

from ray import cloudpickle
from ray.train import constants

from tune_resume._ray import search
from tune_resume._record.folder import Folder


def param_space_being_saved() -> Any:
    """That of the `Tuner` that is pickling its callbacks up the stack, if there is one."""
    for frame, _ in traceback.walk_stack(None):
        if (
            frame.f_globals.get("__name__") == "ray.tune.impl.tuner_internal"
            and "param_space" in frame.f_locals
        ):
            return frame.f_locals["self"].param_space
    return None


class TunerView:
    def __init__(self, tuner: Any) -> None:
        self._tuner = tuner._local_tuner
        self._run_config = self._tuner._run_config

    @property
    def is_named(self) -> bool:
        """Newer releases write a made-up name into their copy of the RunConfig; it ends with the time."""
        name = self._run_config.name
        made_up = (
            re.escape(str(self._tuner.__getstate__()["__trainable_name"]))
            + r"_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d"
        )
        return bool(name) and not re.fullmatch(made_up, name)

    @property
    def filesystem(self) -> Any:
        return self._run_config.storage_filesystem

    @property
    def folder(self) -> Folder:
        default = getattr(constants, "DEFAULT_STORAGE_PATH", None) or constants._get_defaults_results_dir()
        return Folder.at(self._run_config.storage_path or default, self.filesystem) / str(
            self._run_config.name
        )

    @property
    def callbacks(self) -> list[Any]:
        return list(self._run_config.callbacks or [])

    def arguments(self) -> dict[str, Any]:
        config = self._tuner._tune_config
        arguments = {
            "trainable": self._tuner.converted_trainable,
            "param_space": self._tuner.param_space or {},
            "stop": self._run_config.stop,
            "searcher": search.as_tune_builds(config.search_alg, config.max_concurrent_trials),
        }
        return arguments | ({"scheduler": config.scheduler} if config.scheduler else {})

    def add_callback(self, callback: Any) -> None:
        self._run_config.callbacks = [*self.callbacks, callback]
        data = cloudpickle.dumps(self._tuner.__getstate__())
        if staging := getattr(self._tuner, "_local_experiment_dir", None):  # Ray 2.8
            Path(staging, "tuner.pkl").write_bytes(data)
        else:
            self.folder.write("tuner.pkl", data)
