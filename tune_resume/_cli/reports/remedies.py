"""Advice for the failures that users meet most, found by the text of a trial's error."""

import re

from tune_resume._common.wording import option
from tune_resume._plan.needs import when_to_register

_CHECK = "tune_resume.check(trainable, param_space)"


def remedy_for(text: str) -> str | None:
    """Return the advice for an error's text, if there is any."""
    # The first pattern that matches wins. This is no constant, since JSON and text spell options differently.
    remedies = {
        r"in get_spaces\n[\s\S]*IndexError: list index out of range": (
            "No env runner could be built, and RLlib hides why behind this IndexError. Most often "
            f"the env is not registered, or its constructor raises. {_CHECK} shows the real error."
        ),
        r"NameNotFound: Environment|The env string you provided": (
            f"The env's name is not registered. Call tune.register_env(name, ...) {when_to_register()}; "
            "it is recorded from then on."
        ),
        r"Registry value for \w+/.* doesn't exist": (
            f"A name in the config is not registered. Register it {when_to_register()}; "
            "it is recorded from then on."
        ),
        r"ufunc 'isnan' not supported": (
            "A custom metric is probably not a number, and RLlib cannot aggregate it. "
            'RegistryCallback(metrics="sanitize"), the default, guards against that.'
        ),
        r"the new gymnasium-style API|must inherit from the gymnasium\.Env|keyword argument 'seed'": (
            "The env is probably written for the old gym API. Subclass gymnasium.Env, return "
            "(obs, info) from reset(*, seed=None, options=None), and return five values from step()."
        ),
        r"outside given space|is not within the observation space": (
            f"An observation does not fit the env's observation_space. {_CHECK} shows both."
        ),
        r"cannot pickle|Can't pickle|Could not serialize": (
            f"An object cannot be pickled. {_CHECK} names it, and tune_resume.lazy() can stand in for it."
        ),
        r"ModuleNotFoundError: No module named": (
            "A worker cannot import this module. Install it on every node. If it is your own, "
            f"resume from the project's folder with {option('code', 'current')}, which records it. "
            "`tune-resume requirements PATH` lists the recorded packages."
        ),
        r"CUDA out of memory": (
            f"The GPU ran out of memory. Give each trial a larger share with {option('resources')}, "
            f"or run fewer at once with {option('max_concurrent_trials')}."
        ),
        r"running low on memory|OutOfMemoryError": (
            f"The node ran out of memory. Run fewer trials at once with {option('max_concurrent_trials')}."
        ),
        r"Found \d+ GPUs on your machine|No CUDA GPUs are available": (
            f"The config asks for more GPUs than the machine has. Lower num_gpus with {option('config')}."
        ),
        r"No space left on device": (
            "A disk is full. Free some space; num_to_keep limits the checkpoints kept."
        ),
        r"FileNotFoundError: ": (
            "Trials run in a folder of their own, so a relative path does not find your files. "
            f"Point the config at the file with {option('config')}, or store it with the experiment "
            "through tune_resume.artifact()."
        ),
        r"node (has|was) (died|terminated|preempted)|NodeDiedError|receives a SIGTERM": (
            "The trial lost its node or was told to stop. Nothing in its code needs fixing."
        ),
        r"The actor died unexpectedly": (
            "The trial's process died without an exception: it was killed, often for memory, or native code "
            "crashed. The system's log tells which."
        ),
    }
    return next((remedy for pattern, remedy in remedies.items() if re.search(pattern, text)), None)
