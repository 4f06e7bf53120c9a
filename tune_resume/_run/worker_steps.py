"""What each actor of an attempt does as it starts. Importing this loads neither numpy nor RLlib."""

import functools

from tune_resume._integrations import workers as integrations
from tune_resume._record.attempt import Options as CallbackOptions
from tune_resume._rllib import workers as rllib
from tune_resume._rllib.state.function_hooks import follow_algorithms
from tune_resume._trainables import function_hooks
from tune_resume._trainables.class_hooks import ClassHooks
from tune_resume._trainables.options import Options


def prepare_actor(asked: CallbackOptions, options: Options, is_resume: bool) -> None:
    """Wrap whatever this actor may come to run. `asked` has the options of the user's callback."""
    integrations.keep_histories(options.kv, is_resume)
    rllib.prepare(asked["metrics"])
    hooks = function_hooks.FunctionHooks(options)
    function_hooks.installed[:] = [hooks]
    if not options.is_on:
        return
    hooks.install()
    ClassHooks(options, functools.partial(rllib.follow_algorithm, asked["state"], options)).install()
    integrations.carry_state(hooks)
    follow_algorithms(asked["state"], options.kv, options.code)
