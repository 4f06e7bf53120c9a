"""Restore the whole state around RLlib's own loading of a checkpoint."""

import contextlib
import logging
from collections.abc import Collection, Iterator
from pathlib import Path

from tune_resume._common import generators
from tune_resume._common.wording import in_short
from tune_resume._ray.patches import Function, around, patched
from tune_resume._record.folder import Folder
from tune_resume._record.outages import contained_unless_passing
from tune_resume._rllib import offline
from tune_resume._rllib.hints import Algorithm
from tune_resume._rllib.state import owner_internals
from tune_resume._rllib.state.carrier import Carrier, SavedState, read_state
from tune_resume._rllib.state.restoring import Outcome, RestoreOptions

logger = logging.getLogger(__name__)

NOT_RESTORED = "The algorithm has only what RLlib restores, and not its whole state"


@contextlib.contextmanager
def restoring_whole(
    algorithm: Algorithm, carrier: Carrier, state: SavedState, trial: Folder, options: RestoreOptions
) -> Iterator[Outcome]:
    """Surround a call of `load_checkpoint`. The outcome is complete when the block has ended.

    The state comes back right after RLlib's own part, so that `on_checkpoint_loaded` and the rest of a
    subclass's method see it and have the last word.
    """
    outcome = Outcome()
    has_tried = False

    def restore_once() -> None:
        nonlocal has_tried
        if not has_tried:
            has_tried = True
            with contained_unless_passing(NOT_RESTORED):
                outcome.add(carrier.restore(state, trial, options))
                outcome.generators = generators.of_this_process()

    def load_and_restore(load: Function, *args: object, **kwargs: object) -> None:
        load(*args, **kwargs)
        restore_once()

    with contained_unless_passing(NOT_RESTORED):
        outcome.lost += carrier.prepare_restore(state, options.changed)
    with patched(algorithm, owner_internals.inner_restore(algorithm), around(load_and_restore)):
        yield outcome
    restore_once()


@contextlib.contextmanager
def restoring_learned_state(
    algorithm: Algorithm, local_copy: Path, checkpoint: Folder, changed: Collection[str]
) -> Iterator[None]:
    """Surround the loading of a checkpoint in the user's own process, whose generators stay the user's."""
    offline.allow_restores()
    restoring: contextlib.AbstractContextManager[Outcome] = contextlib.nullcontext(Outcome())
    with contained_unless_passing(NOT_RESTORED):
        if state := read_state(local_copy):
            carrier = Carrier(algorithm, {}, keeps_buffers=True, will_save=False)
            options = RestoreOptions({*changed, "the process"}, state.token, owns_process=False)
            restoring = restoring_whole(algorithm, carrier, state, checkpoint.parent, options)

    with restoring as outcome:
        yield
    if outcome.lost:
        logger.warning("The algorithm is loaded without %s.", in_short(outcome.lost))
