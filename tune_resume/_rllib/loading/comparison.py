"""Compare a restored algorithm with its checkpoint, since RLlib silently skips what it does not find."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tune_resume._checkpoints.names import index_of
from tune_resume._checkpoints.state_files import STATE
from tune_resume._common.wording import in_short
from tune_resume._ray import trainables
from tune_resume._ray.patches import Function, around, patch_on_import
from tune_resume._record.folder import Folder
from tune_resume._rllib.hints import Algorithm, ModelWeights, Policy, RLModule
from tune_resume._rllib.internals import has_modules
from tune_resume._rllib.loading.internals import policy_folders
from tune_resume._rllib.loading.selection import SelectedCheckpoint
from tune_resume._rllib.warm import internals, weights
from tune_resume.errors import ResumeError

if TYPE_CHECKING:
    from tune_resume._rllib.state.carrier import SavedState


def insist_on_saved_weights() -> None:
    """Make Tune's restore of an algorithm in this worker fail, unless it ends with the saved weights."""
    patch_on_import(f"{trainables.TRAINABLE}.restore", around(_restore_and_compare))


def _restore_and_compare(original: Function, algorithm: Algorithm, *args: object, **options: object) -> None:
    original(algorithm, *args, **options)
    if place := trainables.restored_by_tune(*args, *options.values()):
        with SelectedCheckpoint(Folder.at(*place), None).as_directory() as checkpoint:
            if names := in_short(unrestored_weights(algorithm, checkpoint), 3):
                raise ResumeError(f"RLlib has not restored these weights: {names}")


def unrestored_weights(algorithm: Algorithm, checkpoint: Path) -> Iterator[str]:
    """Yield the name of each array in which the algorithm differs from the checkpoint."""
    current = internals.get_weights(algorithm)
    for policy_id, folder in policy_folders(checkpoint).items():
        is_torch = algorithm.config.framework_str == "torch"
        yield from _differences(current.get(policy_id, {}), checkpoint, folder, is_torch)


def differing_weights(policy: Policy | RLModule, checkpoint: Path, folder: Path) -> Iterator[str]:
    """Yield the name of each array in which a policy differs from the one in `folder`."""
    current = policy.get_state() if has_modules(checkpoint) else policy.get_weights()
    return _differences(current, checkpoint, folder, policy.framework == "torch")


def _differences(current: ModelWeights, checkpoint: Path, folder: Path, is_torch: bool) -> Iterator[str]:
    import numpy

    stored, _ = internals.stored_weights(checkpoint, folder, weights.read_data)
    saved = weights.by_name(stored)
    held = weights.by_name(current)
    if not is_torch:
        saved = weights.in_order(saved, held)
    for name in {**saved, **held}:
        if not (name in saved and name in held and numpy.array_equal(saved[name], held[name], True)):
            yield f"{folder.name}/{name}"


def notes_on(restores: Iterable[tuple[Folder, Folder]]) -> list[str]:
    """Say which parts of the saved state do not carry over to this release of Ray.

    Each pair is a checkpoint, and the folder of a trial that restored the checkpoint and then saved its own.
    """
    from tune_resume._state import pickling  # only now, because it imports numpy

    errors: list[str] = []
    settings: list[str] = []
    attributes: list[str] = []
    for checkpoint, trial in restores:
        newest = trial / max(trial.names(), key=index_of)
        if not (before := checkpoint.read(STATE)) or not (after := newest.read(STATE)):
            continue
        try:
            old = pickling.loads(before)
            new = pickling.loads(after)
        except Exception as error:
            errors.append(repr(error))
            continue

        settings += _changed_settings(old, new)
        attributes += _dropped_attributes(old, new)

    notes = {
        "Only what RLlib itself saves comes back, because the rest of the state does not load": errors,
        "These settings of RLlib's have other values than in the checkpoints": settings,
        "This Ray has no place for these parts of the saved state, so they begin anew": attributes,
    }
    return [f"{text}: {in_short(items, 30)}." for text, items in notes.items() if items]


def _changed_settings(old: "SavedState", new: "SavedState") -> Iterator[str]:
    from tune_resume._rllib.state.format_2 import is_same

    for name in sorted(old.settings.keys() & new.settings.keys()):
        if not is_same(new.settings[name], old.settings[name]):
            yield name.lstrip("_")


def _dropped_attributes(old: "SavedState", new: "SavedState") -> Iterator[str]:
    """Yield the attributes that training had changed, and that this release's constructors do not make."""
    from tune_resume._rllib.state.process import spelled

    for place in sorted(old.processes.keys() & new.processes.keys()):
        nodes = new.processes[place].snapshot.nodes
        for path, node in old.processes[place].snapshot.nodes.items():
            changed = {name: leaf for name, leaf in node.leaves.items() if not leaf.is_unchanged}
            if path in nodes:
                for name, leaf in changed.items():
                    new_leaf = nodes[path].leaves.get(name)
                    if leaf.built is not None and (new_leaf is None or new_leaf.built is None):
                        yield spelled((*path, name))
            elif changed:  # name the outermost object that is gone
                known = next((end for end in range(len(path), 0, -1) if path[:end] in nodes), 0)
                yield spelled(path[: known + 1])
