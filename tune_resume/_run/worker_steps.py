"""This module prepares each actor of an attempt as it starts. It imports neither numpy nor RLlib."""

import functools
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
