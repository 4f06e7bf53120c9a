"""Draw the ids of new-stack episodes from a generator that a resume can restore.

RLlib's own ids are random in every run, and mapping functions hash them to choose opponents.
"""

import os
import random
from functools import cache

from tune_resume._ray.patches import Function, around, patch_on_import
from tune_resume._rllib.state.internals import NEW_EPISODES

# It is global like the patch that draws from it. The system seeds it, so its ids are as unique as RLlib's.
source = random.Random()


@cache
def draw_from_source() -> None:
    """Have this process's episodes take their ids from `source`."""
    for target in NEW_EPISODES:
        patch_on_import(target, around(_initialize))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=source.seed)


def _initialize(
    original: Function, episode: object, id_: str | None = None, *args: object, **options: object
) -> None:
    original(episode, id_ or f"{source.getrandbits(128):032x}", *args, **options)
