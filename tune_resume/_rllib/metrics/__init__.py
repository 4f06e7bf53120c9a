"""Keep custom metrics from crashing or stalling RLlib.

RLlib aggregates whatever a callback logs, and fails much later on a value that is no number. The guards wrap
the functions that custom metrics pass through. They convert what can be converted, and report the rest to the
algorithm's process, which warns or raises. Importing this package loads neither RLlib nor numpy.
"""

import logging
import pkgutil
from functools import cache, partial
from typing import Literal, get_args

from tune_resume._ray.patches import Function, patch_on_import
from tune_resume._rllib.metrics.internals import GUARDS
from tune_resume.errors import InvalidMetric, ResumeError, did_you_mean

logger = logging.getLogger(__name__)

Mode = Literal["sanitize", "raise", "off"]

# These are global because the patches are: they last as long as the process, and only the mode changes.
_mode: Mode = "off"
_warned: set[str] = set()


def guard(mode: Mode) -> None:
    """Set how this process treats custom metrics, before or after RLlib is imported."""
    global _mode
    if mode not in get_args(Mode):
        hint = did_you_mean(str(mode), get_args(Mode))
        raise ResumeError(f"metrics={mode!r} is not 'sanitize', 'raise' or 'off'.{hint}")
    if mode != "off":
        _install()
    _mode = mode


def report(key: str, kind: str) -> None:
    """Tell the user of a value that was left out. Only the algorithm's process may call this.

    Env runners and learners send their findings along with their metrics instead: RLlib swallows
    their exceptions, and each of them would repeat the warning.
    """
    problem = f"The custom metric {key!r} ({kind}) cannot be aggregated"
    remedy = "Log a number, or keep it unreduced with episode.media (old API stack) or reduce='item_series'."
    if _mode == "raise":
        raise InvalidMetric(f"{problem}. {remedy} With metrics='sanitize' it is left out instead.")
    if key not in _warned:
        _warned.add(key)
        logger.warning("%s and is left out of the statistics. %s", problem, remedy)


@cache
def _install() -> None:
    for target, name in GUARDS.items():
        patch_on_import(target, partial(_guarded, name))


def _guarded(name: str, original: Function) -> Function:
    """Route calls through the named guard, which gets `original` and then the call's own arguments."""
    guarded = pkgutil.resolve_name(f"{__name__}.{name}")  # only now, because the guards import numpy

    # Not `patches.around`, whose frame `is_called_by_rllib` would take for the user's.
    def call(*args: object, **kwargs: object) -> object:
        return original(*args, **kwargs) if _mode == "off" else guarded(original, *args, **kwargs)

    if name == "new_stack:log_value":
        from tune_resume._rllib.metrics.new_stack import with_shortcut

        return with_shortcut(original, call)
    return call
