"""Run a function on the `Process` of each remote env runner and learner, past RLlib's own bookkeeping.

RLlib's `foreach` calls would mark an actor that fails as unhealthy, and count its answers.
"""

import functools
import traceback
from collections.abc import Callable, Mapping
from typing import TypeVar

import ray

from tune_resume._rllib.state import episode_ids
from tune_resume._rllib.state.owner_internals import Actors, ProcessKey
from tune_resume._rllib.state.process import Process

T = TypeVar("T")

_TIMEOUT_S = 600.0

_process: Process | None = None  # global, because an actor has to find its baseline again at each call


def on_actors(
    actors: Actors, calls: Mapping[ProcessKey, Callable[[Process], T]], is_new: bool = False
) -> tuple[dict[ProcessKey, T], dict[ProcessKey, str]]:
    """Make the calls in parallel. Returns the answers, and the cause of each failure."""
    futures = {
        key: actors[key].apply.remote(functools.partial(_call, key[0], call, is_new))
        for key, call in calls.items()
    }
    if futures:
        ray.wait(list(futures.values()), num_returns=len(futures), timeout=_TIMEOUT_S)

    answers = {}
    failures = {}
    for key, future in futures.items():
        try:
            answer, failure = ray.get(future, timeout=1)
        except ray.exceptions.RayError as error:
            failure = type(error).__name__
        if failure:
            failures[key] = failure
        else:
            answers[key] = answer
    return answers, failures


def take_baselines(actors: Actors) -> None:
    """Have actors that have not trained yet make their `Process`."""
    on_actors(actors, dict.fromkeys(actors, lambda _: None), is_new=True)


def are_alive(actors: Actors) -> bool:
    """Tell whether every actor answers."""
    try:
        ray.get([actor.apply.remote(lambda _: None) for actor in actors.values()], timeout=_TIMEOUT_S)
    except ray.exceptions.RayError:
        return False
    return True


def _call(
    role: str, call: Callable[[Process], T], is_new: bool, owner: object
) -> tuple[T | None, str | None]:
    global _process
    try:  # RLlib ends an env runner in which a function raises
        if not _process:
            episode_ids.draw_from_source()
            _process = Process({role: owner}, is_new=is_new)
        return call(_process), None
    except Exception as error:
        return None, traceback.format_exception_only(error)[-1].strip()
