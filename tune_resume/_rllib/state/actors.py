"""Run a function on the `Process` of each remote env runner and learner, past RLlib's own bookkeeping.

RLlib's `foreach` calls would mark an actor that fails as unhealthy, and count its answers.
"""

import functools
import traceback
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import ray

from tune_resume._rllib.state import episode_ids
from tune_resume._rllib.state.process import Process

T = TypeVar("T")
Place = tuple[str, int]
"""A role and a number from 0, which name an actor."""

MOST_SECONDS = 600.0

_here: list[Process] = []  # in an actor


def on_actors(
    actors: Mapping[Place, Any], calls: Mapping[Place, Callable[[Process], T]], is_new: bool = False
) -> tuple[dict[Place, T], dict[Place, str]]:
    """Make the calls at once. Returns the answers, and why the others failed."""
    futures = {
        place: actors[place].apply.remote(functools.partial(_call, place[0], call, is_new))
        for place, call in calls.items()
    }
    if futures:
        ray.wait(list(futures.values()), num_returns=len(futures), timeout=MOST_SECONDS)
    answers, failures = {}, {}
    for place, future in futures.items():
        try:
            answer, failure = ray.get(future, timeout=1)
        except ray.exceptions.RayError as error:
            answer, failure = None, type(error).__name__
        if failure:
            failures[place] = failure
        else:
            answers[place] = answer
    return answers, failures


def meet(actors: Mapping[Place, Any]) -> None:
    """Have actors that are new take their baseline."""
    on_actors(actors, dict.fromkeys(actors, bool), is_new=True)


def all_answer(actors: Mapping[Place, Any]) -> bool:
    """Tell whether every one of the actors is alive."""
    try:
        ray.get([actor.apply.remote(lambda _: None) for actor in actors.values()], timeout=MOST_SECONDS)
    except ray.exceptions.RayError:
        return False
    return True


def _call(
    role: str, call: Callable[[Process], T], is_new: bool, owner: object
) -> tuple[T | None, str | None]:
    try:  # RLlib ends an env runner in which a function raises
        if not _here:
            episode_ids.draw_from_source()
            _here.append(Process({role: owner}, is_new=is_new))
        return call(_here[0]), None
    except Exception as error:
        return None, traceback.format_exception_only(error)[-1].strip()
