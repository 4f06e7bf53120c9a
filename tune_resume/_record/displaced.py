"""Shows a launch's displaced trial folders as if they were still in the experiment's folder.

Where two launches into one folder use the same names, the trial folders of one move into its record.
"""

from dataclasses import dataclass

from tune_resume._record.folder import Folder


@dataclass(frozen=True)
class _View(Folder):
    """An experiment's folder in which some trials' folders are those under `displaced`."""

    displaced: Folder
    trials: frozenset[str]

    def path(self, name: str) -> str:
        return self.displaced.path(name) if self._is_displaced(name) else super().path(name)

    def sizes(self) -> dict[str, int]:
        in_place = {name: size for name, size in super().sizes().items() if not self._is_displaced(name)}
        return in_place | self.displaced.sizes()

    def _is_displaced(self, name: str) -> bool:
        return name.partition("/")[0] in self.trials


def with_displaced_trials(experiment: Folder, displaced: Folder) -> Folder:
    """Return the experiment's folder, with the trial folders under `displaced` back in their places."""
    trials = frozenset(displaced.names())
    return _View(experiment.filesystem, experiment.root, displaced, trials) if trials else experiment
