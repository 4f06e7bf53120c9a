"""Trials' configs as pickles in the journal."""

import base64
from typing import Any

from tune_resume._pickles import portable
from tune_resume._ray import space
from tune_resume._ray.protocols import Trial
from tune_resume._ray.trials import unresolved_config
from tune_resume._record.blobs import Blobs


class ConfigPickler:
    """Pickles trials' configs. They refer to the objects in `param_space`, which a resume renews."""

    def __init__(self, resolvers: space.Resolvers | None, blobs: Blobs) -> None:
        self.objects = space.objects_of(resolvers)
        self._hashes = {id(value): key for key, value in self.objects.items()}
        self._blobs = blobs

    @classmethod
    def for_space(cls, param_space: dict[str, object], blobs: Blobs) -> "ConfigPickler":
        """Return a pickler for a space that no controller has resolved."""
        return cls(space.resolvers_of(param_space), blobs)

    def dumps(self, trial: Trial) -> str:
        unresolved = unresolved_config(trial)
        value = trial.config, unresolved, trial.evaluated_params
        try:
            return self._dumps(value, self._hashes)
        except portable.Unrecordable:  # PBT has copied the config, and with it such things as datasets
            slots = space.object_slots(unresolved, trial.config)
            return self._dumps(value, self._hashes | {id(holder[key]): name for holder, key, name in slots})

    def _dumps(self, value: object, hashes: dict[int, str]) -> str:
        data = portable.dumps(
            value, self._blobs, lambda item: ("param", hashes[id(item)]) if id(item) in hashes else None
        )
        return base64.b64encode(data).decode()

    def loads(self, text: str, *, dry: bool = False) -> tuple[dict[str, Any], object, dict[str, object]]:
        """Return the config, the same with placeholders, and the values that were searched."""
        data = base64.b64decode(text)
        loaded = portable.loads(data, self._blobs, lambda key: self.objects[str(key[1])], dry=dry)
        return tuple(loaded)
