"""The call of `tune.run` that a callback finds itself in.

`Callback.setup` is given no path, trainable or `param_space`, so they are read from the stack.
"""

import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from ray import tune

from tune_resume._ray import contract, search, space
from tune_resume._ray.controller import Controller
from tune_resume._ray.history import LOGGERS
from tune_resume._ray.job import session_folder

_FROM_SPEC = (
    "time_budget_s",
    "num_samples",
    "checkpoint_config",
    "max_failures",
    "resources_per_trial",
    "trial_name_creator",
    "trial_dirname_creator",
    "export_formats",
    "restore",
)
_FROM_CALL = ("metric", "mode", "verbose", "log_to_file", "sync_config", "fail_fast", "reuse_actors")


class TuneCall:
    """The running call of `tune.run`. Raises `UnsupportedRay` if Ray lacks what we need of it."""

    def __init__(self) -> None:
        contract.require("recording")
        for frame in _frames(sys._getframe()):
            if frame.f_globals.get("__name__") == "ray.tune.tune" and frame.f_code.co_name == "run":
                break
        else:
            raise contract.unsupported(["a call of tune.run around this callback"])

        self._frame = frame
        self._thread = threading.get_ident()
        self._locals = dict(frame.f_locals)
        self._experiment = self._locals["experiments"][0]
        self.controller = Controller(self._locals["runner"])
        self.interrupt: threading.Event = self._locals["experiment_interrupted_event"]  # ends Tune's loop
        self.spec: dict[str, Any] = self._experiment.spec
        self._storage = self.spec["storage"]
        self.location = self._storage.experiment_fs_path, self._storage.storage_filesystem
        self.was_asked_to_resume = bool(self._locals.get("resume") or self._locals.get("resume_config"))
        self.has_resumed: bool = self.controller.tunes.resumed
        callers = (str(outer.f_globals.get("__name__")) for outer in _frames(frame.f_back))
        caller = next((name for name in callers if not name.startswith("tune_resume.")), None)
        self.is_from_tuner = caller == "ray.tune.impl.tuner_internal"

    def is_active(self) -> bool:
        """Tell whether the call is still on its stack. Tune tells nobody when another `setup` raises."""
        return self._frame in _frames(sys._current_frames().get(self._thread))

    @property
    def limitation(self) -> str | None:
        """Why this call cannot be made again, if it cannot."""
        if len(self._locals["experiments"]) > 1:
            return "it runs several experiments at once"
        if not isinstance(self.spec["run"], str):
            return "its trainable is itself searched"
        if not search.is_supported(self.controller.search_alg):
            return "it has a SearchAlgorithm of its own"
        return None

    @property
    def resume_choices(self) -> tuple[bool, bool, bool] | None:
        """What Tune was asked to resume, as `Tuner.restore`'s three flags. None if they cannot say it."""
        if config := self._locals.get("resume_config"):
            unfinished = config.unfinished.value
            errored = config.errored.value
            if config.finished.value != "skip" or unfinished == "restart":
                return None
            return unfinished == "resume", errored == "resume", errored == "restart"
        asked = str(self._locals["resume"])  # older releases have only texts, such as "AUTO+ERRORED_ONLY"
        restarts = "RESTART_ERRORED" in asked or asked == "ERRORED_ONLY"
        return not asked.endswith("ONLY"), "ERRORED" in asked and not restarts, restarts

    @property
    def staging(self) -> Path:
        """The folder on the driver's machine that Tune writes to, and uploads from."""
        storage = self._storage
        return Path(getattr(storage, "experiment_driver_staging_path", None) or storage.experiment_local_path)

    @property
    def shares_staging_with_trials(self) -> bool:
        """Whether trials on this machine work in their staging folders, as under Ray 2.8."""
        return not hasattr(type(self._storage), "experiment_driver_staging_path")

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that are needed to call `tune.run` again."""
        trainable = self._locals["run_or_experiment"]
        stopper = None
        if isinstance(trainable, tune.Experiment | list):
            trainable = self.spec["run"]
            stopper = self._experiment.stopper

        reporter = self._locals.get("progress_reporter")
        objects = space.objects_of(self.controller.resolvers)
        return {
            "trainable": trainable,
            "param_space": space.filled(self.spec["config"], objects.__getitem__),
            "stop": self.spec["stop"] or self._locals["stop"] or stopper,
            "searcher": search.pristine(self.controller.search_alg),
            "scheduler": self.controller.tunes.scheduler_alg,
            "random": search.random_state(),
            "settings": {
                **{name: self.spec[name] for name in _FROM_SPEC},
                **{name: self._locals[name] for name in _FROM_CALL},
                "progress_reporter": reporter if type(reporter) is tune.CLIReporter else None,
            },
        }

    def users_callbacks(self) -> list[tune.Callback]:
        """Return the callbacks without those that Tune has appended, and will again."""
        from_environment = os.environ.get("RAY_TUNE_CALLBACKS", "")
        callbacks = list(self.controller.callbacks)

        def is_default(cls: type) -> bool:
            return (
                cls in LOGGERS
                or cls.__module__ in ("ray.tune.experimental.output", "ray.tune.progress_reporter")
                or f"{cls.__module__}.{cls.__name__}" in from_environment
            )

        while callbacks and is_default(type(callbacks[-1])):
            callbacks.pop()
        return callbacks

    def use_own_staging(self) -> None:
        """Stage in a new folder. Ray 2.8 would upload whatever an earlier run left in ~/ray_results."""
        if getattr(self._storage, "storage_local_path", None) and self._storage.syncer:
            self._storage.storage_local_path = str(session_folder() / "artifacts" / os.urandom(4).hex())
            self.staging.mkdir(parents=True)


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
