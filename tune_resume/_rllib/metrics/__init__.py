"""Keep custom metrics from crashing or stalling RLlib. Importing this loads neither RLlib nor numpy."""

from __future__ import annotations

import importlib
import logging
from functools import cache, partial
from typing import Literal, get_args

from tune_resume._rllib.metrics import internals as rllib
from tune_resume.errors import InvalidMetric, ResumeError, did_you_mean

logger = logging.getLogger(__name__)

Mode = Literal["sanitize", "raise", "off"]

_DECORATORS = {
    rllib.SEND_EPISODES: ("old_stack", "send_episodes"),
    rllib.SUMMARIZE_EPISODES: ("old_stack", "summarize_episodes"),
    rllib.ADD_LEARNER_INFO: ("old_stack", "add_learner_info"),
    rllib.FINALIZE_LEARNER_INFO: ("old_stack", "finalize_learner_info"),
    rllib.LOG_VALUE: ("new_stack", "log_value"),
    rllib.PEEK: ("new_stack", "peek"),
    rllib.AGGREGATE: ("new_stack", "aggregate"),
    rllib.AGGREGATE_BY_FORMER_NAME: ("new_stack", "aggregate"),
    rllib.LOG_DICT: ("new_stack", "log_dict"),
    rllib.MERGE_ITEMS: ("new_stack", "merge_items"),
}

current: Mode = "off"
_warned: set[str] = set()


def guard(mode: Mode) -> None:
    """Set how this process treats custom metrics, before or after RLlib is imported."""
    global current
    if mode not in get_args(Mode):
        hint = did_you_mean(str(mode), get_args(Mode))
        raise ResumeError(f"metrics={mode!r} is not 'sanitize', 'raise' or 'off'.{hint}")
    if mode != "off":
        _install()
    current = mode


def report(key: str, kind: str) -> None:
    """Tell the user of a value that was left out. Only the algorithm's process may call this.

    Env runners and learners send their findings along with their metrics instead: RLlib swallows
    their exceptions, and each of them would repeat the warning.
    """
    problem = f"The custom metric {key!r} ({kind}) cannot be aggregated"
    remedy = "Log a number, or keep it unreduced with episode.media (old API stack) or reduce='item_series'."
    if current == "raise":
        raise InvalidMetric(f"{problem}. {remedy} With metrics='sanitize' it is left out instead.")
    if key not in _warned:
        _warned.add(key)
        logger.warning("%s and is left out of the statistics. %s", problem, remedy)


@cache
def _install() -> None:
    for target, (module, name) in _DECORATORS.items():
        rllib.wrap(target, partial(_decorate, module, name))


def _decorate(module: str, name: str, original: rllib.Function) -> rllib.Function:
    wrapper: rllib.Function = getattr(importlib.import_module(f"{__package__}.{module}"), name)(original)
    return wrapper
