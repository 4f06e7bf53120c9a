"""A finished trial that is built only when something looks at it."""

from collections.abc import Callable
from typing import Any

from ray.tune.experiment import Trial

from tune_resume._ray import protocols


class LazyTrial(Trial):  # type: ignore[misc]
    """Has an id and a status. Asked for anything else, it becomes the plain `Trial` that `build` returns."""

    def __init__(self, trial_id: str, build: Callable[[], protocols.Trial]) -> None:  # not Trial's
        self.__dict__.update(trial_id=trial_id, status=Trial.TERMINATED, _build=build)

    def __getattr__(self, name: str) -> Any:
        self._become_real()
        return getattr(self, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._become_real()
        return self.__reduce_ex__(protocol)

    def __getstate__(self) -> Any:
        self._become_real()
        return self.__getstate__()

    def _become_real(self) -> None:
        attributes = self.__dict__  # since a missing attribute would lead back here
        built = attributes["_build"]()
        del attributes["_build"]
        attributes.update(vars(built) | attributes)  # what was set meanwhile stays
        self.__class__ = type(built)
