"""Try a loop's checkpoint before anything is written, if another release of Ray has saved it."""

from tune_resume._common import generators
from tune_resume._loop.preparation import PreparedLoop
from tune_resume._loop.request import LoopRequest
from tune_resume._rllib.loading import internals
from tune_resume._rllib.loading.building import restored_algorithm
from tune_resume._rllib.loading.releases import Releases
from tune_resume._rllib.loading.selection import SelectedCheckpoint, select


def try_checkpoint(request: LoopRequest, prepared: PreparedLoop) -> None:
    """Refuse a checkpoint of another release, unless the script's config restores the same policies of it."""
    if start := prepared.starting_point:
        selected = select(start.root, storage_filesystem=start.filesystem)
    elif prepared.is_of_other_ray:
        selected = SelectedCheckpoint(
            request.folder / str(prepared.plan.trials[0].point.checkpoint), request.folder
        )
    else:
        return

    with selected.as_directory() as checkpoint:
        releases = Releases.of(selected, checkpoint, request.allow_other_ray or bool(start))
        if not releases.other_ray:
            return
        with releases.loading(*internals.policy_folders(checkpoint)), generators.kept():
            config = request.config.copy(copy_frozen=False)
            internals.fit_this_process(config)
            restored_algorithm(request.cls, config, releases, set()).stop()
