"""The private names of Ray and of Python that running a script needs."""

import inspect
import os
import runpy
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tune_resume._ray.patches import Function, around, patch_on_import

_NEEDED = {"raylet": "raylet", "gcs_server": "GCS"}  # by the names of their programs
_OF_AN_EXPERIMENT = ("stop", "config", "num_samples", "time_budget_s", "checkpoint_config", "max_failures")


def run_module(name: str, sets_argv: bool) -> None:
    """Run a module in `__main__` itself, with the function that `python -m` calls."""
    runpy._run_module_as_main(name, sets_argv)  # type: ignore[attr-defined]


def wrap_tune_run(ours: Function) -> None:
    """Have `ours` called in place of `tune.run`, also by a `Tuner`, once the script has imported Tune."""
    patch_on_import("ray.tune.tune:run", around(ours))


def arguments_of(run: Function, args: tuple[object, ...], options: Mapping[str, object]) -> dict[str, Any]:
    """Return all the arguments of a call of `tune.run`, with those that an `Experiment` object holds."""
    from ray import tune

    call = inspect.signature(run).bind(*args, **options)
    call.apply_defaults()
    arguments = dict(call.arguments)
    experiment = arguments["run_or_experiment"]
    if isinstance(experiment, list) and len(experiment) == 1:
        [experiment] = experiment
    if isinstance(experiment, tune.Experiment):
        storage = experiment.spec["storage"]
        arguments |= {name: experiment.spec[name] for name in _OF_AN_EXPERIMENT}
        arguments["run_or_experiment"] = experiment.spec["run"]
        arguments["storage_path"], _, arguments["name"] = storage.experiment_fs_path.rpartition("/")
        arguments["storage_filesystem"] = storage.storage_filesystem
    return arguments


def watch_rays_processes(on_death: Callable[[str], None]) -> None:
    """Shield the processes of any Ray that the script starts, and report the death of a raylet or a GCS.

    Ray itself needs a minute to notice such a death, and meanwhile takes it for a failure of the trials.
    """

    def subclass(popen: type[subprocess.Popen[bytes]]) -> type:
        class Watched(popen):  # type: ignore[valid-type,misc]
            is_meant_to_end = False

            def __init__(self, command: list[str], **options: Any) -> None:
                if sys.platform == "linux":  # where they end with the driver, whatever their group
                    options["preexec_fn"] = _shielding(options["preexec_fn"])
                super().__init__(command, **options)
                if name := _NEEDED.get(Path(command[0]).stem):
                    threading.Thread(target=self._watch, args=[name], daemon=True).start()

            def terminate(self) -> None:
                self.is_meant_to_end = True
                super().terminate()

            def kill(self) -> None:
                self.is_meant_to_end = True
                super().kill()

            def _watch(self, name: str) -> None:
                code = self.wait()
                if not self.is_meant_to_end:
                    how = f"of signal {-code}" if code < 0 else f"with exit code {code}"
                    on_death(f"Ray's {name} died {how}.")

        return Watched

    patch_on_import("ray._private.services:ConsolePopen", subclass)


def _shielding(prepare: Callable[[], None]) -> Callable[[], None]:
    """Return what a new process of Ray's runs first. It must outlive a stop until the trials have saved."""
    is_under_slurm = "SLURM_JOB_ID" in os.environ

    def prepare_and_shield() -> None:
        prepare()
        os.setpgid(0, 0)  # `timeout` and a shell signal the whole group
        if is_under_slurm:  # which signals every process
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])

    return prepare_and_shield
