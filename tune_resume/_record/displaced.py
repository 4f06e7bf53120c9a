"""Read a launch whose trials' files have made way for another launch as if they were still in place."""

from dataclasses import dataclass

from tune_resume._record.folder import Folder


@dataclass(frozen=True)
class _View(Folder):
    """An experiment's folder in which some trials' folders are those under `displaced`."""

    displaced: Folder
    trials: frozenset[str]

    def path(self, name: str) -> str:
        is_displaced = name.partition("/")[0] in self.trials
        return self.displaced.path(name) if is_displaced else super().path(name)

    def sizes(self) -> dict[str, int]:
        in_place = super().sizes().items()
        own = {name: size for name, size in in_place if name.partition("/")[0] not in self.trials}
        return own | self.displaced.sizes()


def seen_with(experiment: Folder, displaced: Folder) -> Folder:
    """Return the experiment's folder as the launch sees it to which `displaced` belongs."""
    trials = frozenset(displaced.names())
    return _View(experiment.filesystem, experiment.root, displaced, trials) if trials else experiment
