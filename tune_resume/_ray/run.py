"""The call of `tune.run` that a callback finds itself in.

`Callback.setup` is given no path, trainable or `param_space`, so they are read from the stack.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import ray
from ray import tune
from ray.tune.execution import class_cache
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback

from tune_resume._ray import search
from tune_resume._ray.patches import replaced
from tune_resume._ray.support import unsupported
from tune_resume._record.folder import Folder
from tune_resume._run import space

_FROM_SPEC = (
    "time_budget_s",
    "num_samples",
    "checkpoint_config",
    "trial_name_creator",
    "trial_dirname_creator",
    "export_formats",
    "max_failures",
    "restore",
)
_FROM_CALL = ("metric", "mode", "verbose", "log_to_file", "sync_config", "fail_fast", "reuse_actors")
_LOCALS = (*_FROM_CALL, "runner", "experiments", "experiment_interrupted_event", "run_or_experiment", "stop")


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


class Run:
    def __init__(self) -> None:
        frames = (f for f in _frames(sys._getframe()) if f.f_globals.get("__name__") == "ray.tune.tune")
        self._frame = next((frame for frame in frames if frame.f_code.co_name == "run"), None)
        self._thread = threading.get_ident()
        self._locals = dict(self._frame.f_locals) if self._frame else {}
        if missing := [f"`{name}` in tune.run" for name in _LOCALS if name not in self._locals]:
            raise unsupported(missing[:3])
        self.controller = self._locals["runner"]
        self.interrupt: threading.Event = self._locals["experiment_interrupted_event"]
        self._experiment = self._locals["experiments"][0]
        self.spec: dict[str, Any] = self._experiment.spec
        self.storage = self.spec["storage"]
        self.folder = Folder.at(self.storage.experiment_fs_path, self.storage.storage_filesystem)

    def is_active(self) -> bool:
        """Tune calls nothing when another callback's `setup` raises, so look whether it has left."""
        return any(frame is self._frame for frame in _frames(sys._current_frames().get(self._thread)))

    @property
    def limitation(self) -> str | None:
        if len(self._locals["experiments"]) > 1:
            return "it runs several experiments at once"
        if not isinstance(self.spec["run"], str):
            return "its trainable is itself searched"
        return (
            None if search.is_supported(self.controller.search_alg) else "it has a SearchAlgorithm of its own"
        )

    @property
    def was_asked_to_resume(self) -> bool:
        return bool(self._locals.get("resume") or self._locals.get("resume_config"))

    @property
    def staging(self) -> Path:
        return staging_of(self.storage)

    def arguments(self) -> dict[str, Any]:
        """Enough to call `tune.run` again, as parts of the record."""
        given = self._locals["run_or_experiment"]
        objects = space.objects_of(self.controller._placeholder_resolvers)
        reporter = self._locals.get("progress_reporter")
        return {
            "trainable": self.spec["run"] if isinstance(given, tune.Experiment | list) else given,
            "param_space": space.filled(self.spec["config"], objects.__getitem__),
            "stop": self.spec["stop"] or self._locals["stop"] or self._given_stopper(given),
            "searcher": search.pristine(self.controller.search_alg),
            "scheduler": self.controller.scheduler_alg,
            "random": search.random_state(),
            "settings": {
                **{name: self.spec[name] for name in (*_FROM_SPEC, "resources_per_trial")},
                **{name: self._locals[name] for name in _FROM_CALL},
                "progress_reporter": reporter if type(reporter) is tune.CLIReporter else None,
            },
        }

    def _given_stopper(self, given: Any) -> Any:
        return self._experiment.stopper if isinstance(given, tune.Experiment | list) else None

    def users_callbacks(self) -> list[Any]:
        """Tune has appended its own, and will again."""
        from_environment = os.environ.get("RAY_TUNE_CALLBACKS", "")
        callbacks = list(self.controller._callbacks._callbacks)

        def is_default(cls: type) -> bool:
            return (
                cls in (CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback)
                or cls.__module__ in ("ray.tune.experimental.output", "ray.tune.progress_reporter")
                or f"{cls.__module__}.{cls.__name__}" in from_environment
            )

        while callbacks and is_default(type(callbacks[-1])):
            callbacks.pop()
        return callbacks

    def tuner_file(self) -> bytes | None:
        """It holds the callbacks as they were before their `setup`. Ray 2.8 has not uploaded it yet."""
        callers = (frame.f_globals.get("__name__") for frame in _frames(self._frame and self._frame.f_back))
        if next(callers, None) != "ray.tune.impl.tuner_internal":
            return None
        staged = self.staging / "tuner.pkl"
        return staged.read_bytes() if staged.is_file() else self.folder.read("tuner.pkl")

    def use_own_staging(self) -> None:
        """Ray 2.8 stages under ~/ray_results/<name>, and uploads whatever an earlier run left there."""
        if getattr(self.storage, "storage_local_path", None) and self.storage.syncer:
            session = ray._private.worker._global_node.get_session_dir_path()
            self.storage.storage_local_path = os.path.join(session, "artifacts", os.urandom(4).hex())
            self.staging.mkdir(parents=True)

    def give_actors(self, variables: dict[str, str]) -> None:
        """Through this controller's own cache of actor classes, so that other experiments get nothing."""
        cache = self.controller._class_cache
        get = cache.get

        def get_with_variables(trainable: type) -> Any:
            with replaced(class_cache, "DEFAULT_ENV_VARS", class_cache.DEFAULT_ENV_VARS | variables):
                return get(trainable)

        cache.get = get_with_variables


def staging_of(storage: Any) -> Path:
    """The folder on the driver's machine that Tune writes to, and uploads from."""
    return Path(getattr(storage, "experiment_driver_staging_path", None) or storage.experiment_local_path)


def storage_arguments(experiment: Folder) -> dict[str, Any]:
    filesystem = None if experiment.is_local else experiment.filesystem
    return {"name": experiment.name, "storage_path": experiment.parent.root, "storage_filesystem": filesystem}
