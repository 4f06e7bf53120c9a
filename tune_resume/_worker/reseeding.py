"""The marks which tell a trial's next actor not to repeat its steps, and what a function does about them.

They go by the trial's folder, since an RLlib algorithm does not know its trial's id.
"""

import os
import traceback
from typing import Any

from tune_resume._common.containment import contained
from tune_resume._ray import train
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import Function, around, patch_on_import

_HAS_REPORTED = "_tune_resume_reported"  # an attribute that we give the session


def failure_topic(folder: str) -> str:
    """Return the topic that marks a trial which has failed by its own fault since its last checkpoint."""
    return f"failed/{folder}"


def seed_topic(folder: str) -> str:
    """Return the topic that holds the seed of a trial for which the user wants new randomness."""
    return f"seed/{folder}"


def reseed_functions(kv: ClusterKV) -> None:
    """Reseed a marked function at its first report: only then has it surely loaded its checkpoint."""

    def reset(original: Function, session: object, *args: object, **options: object) -> object:
        vars(session)[_HAS_REPORTED] = False
        return original(session, *args, **options)

    def report(original: Function, session: object, *args: object, **options: object) -> object:
        if not vars(session).get(_HAS_REPORTED):
            count_as_reseeded(session)
            with contained("A function keeps its randomness in spite of reseed=True"):
                _reseed_if_marked(kv, session)
        return original(session, *args, **options)

    patch_on_import(train.RESET, around(reset))
    patch_on_import(train.REPORT, around(report))


def count_as_reseeded(session: object) -> None:
    """Note that no later report needs to reseed the function."""
    vars(session)[_HAS_REPORTED] = True


def _reseed_if_marked(kv: ClusterKV, session: Any) -> None:
    checkpoint = None if train.is_in_train_worker() else train.given_checkpoint()
    if checkpoint and (seed := kv.get(seed_topic(session.storage.trial_dir_name))):
        from tune_resume._common import generators  # only now, because it imports numpy

        values = [value for frame, _ in traceback.walk_stack(None) for value in frame.f_locals.values()]
        # The mark can outlast one more checkpoint, whose steps must not get the same numbers.
        generators.reseed_all(values, f"{seed}/{os.path.basename(checkpoint.path)}")
