"""Serve the recorded metadata of editable installs to `importlib.metadata`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import Distribution, DistributionFinder, MetadataPathFinder
from pathlib import Path

from tune_resume._code.tree import Tree
from tune_resume._environment.packages import canonical


class RecordedDistribution(Distribution):
    """An editable install's metadata, as it was recorded."""

    def __init__(self, tree: Tree, files: Mapping[str, str]) -> None:
        self._tree = tree
        self._files = files

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(self._tree.shown("."), path)


def recorded_distributions(trees: Iterable[Tree], wanted: str | None) -> Iterator[Distribution]:
    """Yield the recorded distributions that this machine lacks or has in another version."""
    for tree in trees:
        for name, files in tree.source.distributions.items():
            if wanted is None or canonical(wanted) == name:
                installed = MetadataPathFinder.find_distributions(DistributionFinder.Context(name=name))
                if not any(files == {file: found.read_text(file) for file in files} for found in installed):
                    yield RecordedDistribution(tree, files)
