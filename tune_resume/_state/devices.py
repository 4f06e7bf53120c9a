"""Choose the device of a saved tensor, in a process that may have built its models on other devices."""

import collections

from tune_resume._state.baseline import Baseline
from tune_resume._state.kinds import Path
from tune_resume._state.snapshot import Snapshot


class Devices:
    """Lets the tensors that training made, such as an optimizer's moments, follow those that were built."""

    def __init__(self, baseline: Baseline, snapshot: Snapshot) -> None:
        self._scopes = baseline.rules.neighbourhoods
        # By scope and saved device, the devices that the built tensors are on now.
        self._now = collections.defaultdict[tuple[Path, str], list[str]](list)
        for path in sorted(snapshot.tensors.keys() & baseline.tensors.keys()):
            saved = snapshot.tensors[path].device
            for scope in self._scopes(path, saved):
                self._now[scope, saved].append(str(baseline.objects[path].device))

    def of(self, path: Path, saved: str) -> str:
        """Return the device that most of the nearest built tensors which were on `saved` are on now."""
        for scope in self._scopes(path, saved):
            if devices := self._now.get((scope, saved)):
                return collections.Counter(devices).most_common(1)[0][0]
        return saved
