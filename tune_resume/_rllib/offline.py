"""Let an offline algorithm load its checkpoint. Importing this loads no RLlib.

RLlib's restore ends by syncing the env runners, and fails where there are none.
"""

from functools import cache

from tune_resume._ray.patches import Function, around, patch_on_import, patched
from tune_resume._rllib.hints import Algorithm


class _NoRunners:
    """Stands in for a group of env runners."""

    local_env_runner = None

    def __bool__(self) -> bool:
        return False

    def num_remote_env_runners(self) -> int:
        return 0

    def sync_weights(self, **_: object) -> None:
        pass


@cache
def allow_restores() -> None:
    """Make each offline algorithm in this process able to restore."""
    patch_on_import("ray.rllib.algorithms:Algorithm.restore_from_path", around(_restore))


def _restore(original: Function, algorithm: Algorithm, *args: object, **options: object) -> object:
    if algorithm.env_runner_group is not None:
        return original(algorithm, *args, **options)
    with patched(algorithm, "env_runner_group", lambda _: _NoRunners()):
        return original(algorithm, *args, **options)
