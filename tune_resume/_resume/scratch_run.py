"""A temporary folder and a Ray for a trial run, which prints nothing and leaves this process as it was."""

import contextlib
import logging
import os
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import ray

from tune_resume._common import generators
from tune_resume._common.containment import contained
from tune_resume._ray import job, registry


@contextlib.contextmanager
def scratch_run(cpus: float) -> Iterator[Path]:
    """Yield an empty folder while Ray runs. A Ray that is started for this has at least `cpus`."""
    with contextlib.ExitStack() as stack:
        # Windows cannot delete the files that an actor still has open.
        scratch = tempfile.TemporaryDirectory(prefix="tune_resume-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        stack.callback(_set_variables, dict(os.environ))
        os.environ.update(job.staging_variables(str(folder / "staging")))
        for context in (generators.kept(), contained.forgetting(), registry.classes_left_alone(), _silence()):
            stack.enter_context(context)
        if ray.is_initialized():
            registry.follow_current_job()
            stack.enter_context(registry.restored_afterwards())
            stack.enter_context(job.worker_output_dropped())
        else:
            stack.enter_context(_own_ray(cpus))
        yield folder


@contextlib.contextmanager
def _own_ray(cpus: float) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):  # Ray drops them as it starts
                stack.callback(signal.signal, number, signal.getsignal(number) or signal.SIG_DFL)
        stack.enter_context(registry.shutting_down_afterwards())
        if os.environ.get("RAY_ADDRESS"):
            ray.init(log_to_driver=False)
        else:
            # Ray's CPUs only count actors, so a small machine can rehearse a trial meant for a large one.
            num_cpus = max(int(cpus) + 1, os.cpu_count() or 1)
            ray.init(address="local", num_cpus=num_cpus, include_dashboard=False, log_to_driver=False)
        yield


def _set_variables(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    out = _Muted(sys.stdout)
    err = _Muted(sys.stderr)
    with contextlib.ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        stack.enter_context(warnings.catch_warnings())
        stack.enter_context(contextlib.redirect_stdout(out))
        stack.enter_context(contextlib.redirect_stderr(err))
        stack.callback(out.unmute)
        stack.callback(err.unmute)
        yield


class _Muted:
    """A stream that drops what is written, until it is unmuted: a log handler may keep it for good."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_muted = True

    def unmute(self) -> None:
        self._is_muted = False

    def write(self, text: str) -> int:
        return len(text) if self._is_muted else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
