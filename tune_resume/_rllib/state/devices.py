"""Where a saved tensor belongs, in a process that may have built its models on another device."""

import collections
from collections.abc import Iterator

from tune_resume._rllib.state.baseline import Baseline
from tune_resume._rllib.state.pickling import Path
from tune_resume._rllib.state.snapshot import Snapshot


class Devices:
    """Lets the tensors that training made, such as an optimizer's moments, follow those that were built."""

    def __init__(self, baseline: Baseline, snapshot: Snapshot) -> None:
        # By scope and saved device, the devices that the built tensors are on now.
        self._now = collections.defaultdict[tuple[Path, str], list[str]](list)
        for path in sorted(snapshot.tensors.keys() & baseline.tensors.keys()):
            saved = snapshot.tensors[path].device
            for scope in _scopes(path, saved):
                self._now[scope, saved].append(str(baseline.objects[path].device))

    def of(self, path: Path, saved: str) -> str:
        """Return the device for a tensor at a path: that of most of its nearest former neighbours."""
        nearest = next(filter(None, (self._now.get((scope, saved)) for scope in _scopes(path, saved))), None)
        return collections.Counter(nearest or [saved]).most_common(1)[0][0]


def _scopes(path: Path, device: str) -> Iterator[Path]:
    """Yield a path and what encloses it, from the inside out. An env chooses its device by itself."""
    yield from (path[:end] for end in range(len(path), 0, -1))
    owner, _, part = path[0].partition("/")
    if not part.startswith("env"):
        yield (owner,)
        if device != "cpu":  # what another owner keeps on the CPU is probably meant to be there
            yield ()
