"""This module prepares each actor of an attempt as it starts. It imports neither numpy nor RLlib."""

import functools
import os
import signal
import threading
from typing import TYPE_CHECKING

from tune_resume._integrations.workers import carry_state, keep_histories
from tune_resume._rllib import workers
from tune_resume._rllib.state.function_hooks import follow_algorithms
from tune_resume._trainables import function_hooks
from tune_resume._trainables.class_hooks import ClassHooks
from tune_resume._trainables.options import Options

if TYPE_CHECKING:  # every worker would pay for the import
    from tune_resume._record import attempt


def prepare_actor(callback_options: "attempt.Options", options: Options, is_resume: bool) -> None:
    """Wrap whatever this actor may come to run."""
    keep_histories(options.kv, is_resume)
    workers.prepare(callback_options["metrics"])
    hooks = function_hooks.FunctionHooks(options)
    function_hooks.installed[:] = [hooks]
    if not options.is_on:
        return
    hooks.install()
    ClassHooks(
        options, functools.partial(workers.follow_algorithm, callback_options["state"], options)
    ).install()
    carry_state(hooks)
    follow_algorithms(callback_options["state"], options.kv, options.code)


def unblock_for_children() -> None:
    """Where Ray was started with the stop signals blocked, as under SLURM, disregard them instead.

    The trial's own subprocesses would inherit the block, and `terminate()` would not end them.
    """
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        return
    for number in signal.pthread_sigmask(signal.SIG_BLOCK, []) & {signal.SIGTERM, signal.SIGUSR1}:
        signal.signal(number, lambda number, frame: None)
        signal.siginterrupt(number, False)
        os.register_at_fork(after_in_child=functools.partial(signal.signal, number, signal.SIG_DFL))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
