"""Ray's trials as facts of the journal."""

from __future__ import annotations

import base64
import dataclasses
from typing import Any

from ray import cloudpickle

from tune_resume._pickles import portable as pickling
from tune_resume._plan.experiment import Point
from tune_resume._record.blobs import Blobs
from tune_resume._record.journal import Fact
from tune_resume._run import results as values
from tune_resume._run import space


class Configs:
    """Pickles of trials' configs. They refer to the objects in `param_space`, which a resume renews."""

    def __init__(self, resolvers: space.Resolvers | None, blobs: Blobs) -> None:
        self.objects = space.objects_of(resolvers)
        self._hashes = {id(value): key for key, value in self.objects.items()}
        self._blobs = blobs

    def dumps(self, trial: Any) -> str:
        unresolved, hashes = trial._Trial__unresolved_config, self._hashes
        value = trial.config, unresolved, trial.evaluated_params
        try:
            data = self._dumps(value, hashes)
        except pickling.Unrecordable:  # PBT has copied the config, and with it such things as datasets
            slots = space.object_slots(unresolved, trial.config)
            data = self._dumps(value, hashes | {id(holder[key]): name for holder, key, name in slots})
        return base64.b64encode(data).decode()

    def _dumps(self, value: object, hashes: dict[int, str]) -> bytes:
        return pickling.dumps(
            value, self._blobs, lambda item: id(item) in hashes and ("param", hashes[id(item)])
        )

    def loads(self, text: str, *, dry: bool = False) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """The config, the same with placeholders, and the values that were searched."""
        loaded = pickling.loads(
            base64.b64decode(text), self._blobs, lambda key: self.objects[key[1]], dry=dry
        )
        return loaded[0], loaded[1], loaded[2]


def point_fact(trial: Any, ordinal: int, point: Point, **more: Any) -> Fact:
    identity = {
        "trial": trial.trial_id,
        "name": str(trial),
        "folder": trial.relative_logdir,
        "ordinal": ordinal,
    }
    fields = {field.name: getattr(point, field.name) for field in dataclasses.fields(point)}
    exact = {"exact": values.exact_metrics(point.metrics)} if point.metrics else {}
    return {"type": "point", **identity, "point": fields, **exact, **more}


def status_fact(trial: Any, reason: str | None = None) -> Fact:
    fact = {"type": "status", "trial": trial.trial_id, "status": trial.status, "reason": reason}
    if trial.is_finished():  # JSON would turn the arrays and objects in a final result into lists and text
        try:
            fact["result"] = base64.b64encode(
                cloudpickle.dumps(without_config(trial.run_metadata.last_result))
            ).decode()
        except Exception:
            return fact
    return fact


def without_config(metrics: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metrics.items() if str(key).partition("/")[0] != "config"}
