"""Ids of new-stack episodes that a resume repeats. Mapping functions hash them to choose opponents."""

import os
import random
from functools import cache

from tune_resume._ray.patches import Function, patch_on_import
from tune_resume._rllib.state.internals import NEW_EPISODES

source = random.Random()  # seeded by the system, so its ids are as unique as RLlib's own


@cache
def draw_from_source() -> None:
    """Have this process's episodes take their ids from `source`."""
    for target in NEW_EPISODES:
        patch_on_import(target, _with_id)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=source.seed)


def _with_id(original: Function) -> Function:
    def initialize(episode: object, id_: str | None = None, *args: object, **options: object) -> None:
        original(episode, id_ or f"{source.getrandbits(128):032x}", *args, **options)

    return initialize
