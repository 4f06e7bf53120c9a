"""The pickles inside Tune's state file, and the controller's private names there."""

import pickle
from collections.abc import Mapping
from typing import Any

from ray.tune import Stopper


def decode(value: object, faults: list[Exception] | None = None) -> Any:
    """Return a part of Tune's state with its pickles loaded. With `faults`, failures are noted there."""
    if isinstance(value, list):
        return [decode(item, faults) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("_type") != "CLOUDPICKLE_FALLBACK":
        return {key: decode(item, faults) for key, item in value.items()}
    try:
        return pickle.loads(bytes.fromhex(value["value"]))
    except Exception as error:
        if faults is None:
            raise
        faults.append(error)
        return None


def holds_object_references(trial_state: str) -> bool:
    """Tell whether a saved trial refers to objects in the store of a Ray that is gone."""
    return b"object_ref_deserializer".hex() in trial_state


def stopper_and_settings(controller: Mapping[str, object]) -> tuple[Stopper, dict[str, object]]:
    """Return a saved controller's stopper, and the arguments of `tune.run` that it shows."""
    state = decode(controller)
    settings = {
        "metric": state["_metric"],
        "fail_fast": state["_fail_fast"],
        "reuse_actors": state["_reuse_actors"],
    }
    return state["_stopper"], settings
