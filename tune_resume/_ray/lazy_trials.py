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
        self.wake()
        return getattr(self, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.wake()
        return self.__reduce_ex__(protocol)

    def __getstate__(self) -> Any:
        self.wake()
        return self.__getstate__()

    def wake(self) -> None:
        own = self.__dict__
        built = own["_build"]()
        del own["_build"]
        own.update(vars(built) | own)
        self.__class__ = type(built)
