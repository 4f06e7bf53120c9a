"""Stand in for the callbacks that a resume would mislead, and keep what they remember in the journal."""

import logging
import pickle
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ray
from ray.tune import Callback

from tune_resume._experiment.experiment import Experiment
from tune_resume._integrations.callbacks import tracker_internals as trackers
from tune_resume._integrations.callbacks.past import Past
from tune_resume._integrations.callbacks.proxy import StandIn
from tune_resume._integrations.callbacks.stateful import Stateful, is_stateful
from tune_resume._integrations.mlflow.runs import MlflowRuns
from tune_resume._integrations.wandb.runs import WandbRuns
from tune_resume._pickles import portable
from tune_resume._ray import contract
from tune_resume._ray.controller import Controller
from tune_resume._ray.protocols import Trial
from tune_resume._ray.trials import Checkpoint, checkpoint_at, relative_path
from tune_resume._record.entries import read_snapshot

logger = logging.getLogger(__name__)

_SLOW_SNAPSHOT_S = 1.0


class CallbackStates:
    """The stand-ins of an attempt's callbacks. `is_cut_short` tells whether unfinished trials will go on."""

    def __init__(
        self, controller: Controller, experiment: Experiment, past: Past, is_cut_short: Callable[[], bool]
    ) -> None:
        self._experiment, self._past, self._is_cut_short = experiment, past, is_cut_short
        self._stand_ins: dict[str, StandIn] = {}
        self._counts = Counter[str]()
        # An empty snapshot is needed only to outdate one of callbacks that have been replaced.
        self._last = None if experiment.callback_snapshots else pickle.dumps({})
        controller.stand_in_for_callbacks([self._stand_in_for(each) for each in controller.callbacks])

    @property
    def stateful(self) -> list[str]:
        return [name for name, stand_in in self._stand_ins.items() if isinstance(stand_in, Stateful)]

    def snapshot(self) -> bytes | None:
        """Return a pickle of what the callbacks remember, or None if the last one still holds."""
        pickles, record, began = {}, self._experiment.record, time.monotonic()
        for name, stand_in in self._stand_ins.items():
            with self._past.contained(f"The state of {name} is not saved, so a resume starts it anew"):
                if (remembered := stand_in.remembered()) is not None:
                    pickles[name] = portable.dumps(remembered, record.blobs, partial(self._identify, name))
        if time.monotonic() - began > _SLOW_SNAPSHOT_S:
            self._past.contained.warn_once(
                "slow callbacks",
                f"Saving the state of {' and '.join(self.stateful)} takes over {_SLOW_SNAPSHOT_S:g} s, "
                "and trials wait for it after each checkpoint. Keep less in get_state().",
            )
        last, self._last = self._last, pickle.dumps(pickles)
        return self._last if self._last != last else None

    def go_on(self, trials: Mapping[str, Trial], with_states: bool) -> None:
        """Take up a resume's trials. Callbacks that the user has just replaced go on without states."""
        pickles = self._read()
        for name, stand_in in self._stand_ins.items():
            with self._past.contained(f"{name} does not go on from where it was"):
                is_kept = name in pickles and (with_states or not isinstance(stand_in, Stateful))
                stand_in.go_on(self._load(pickles[name], trials) if is_kept else None, trials)

    def _identify(self, name: str, item: object) -> portable.Id | None:
        if isinstance(item, ray.tune.experiment.Trial):
            return "trial", item.trial_id
        if isinstance(item, Checkpoint) and item.path == self._experiment.folder.path(relative_path(item)):
            return "checkpoint", relative_path(item)
        if isinstance(item, ray.ObjectRef | ray.actor.ActorHandle):
            text = f"The state of {name} has references into the cluster, which a resume turns into None."
            self._past.contained.warn_once(text, f"{text} Leave them out of get_state().")
            return "dropped", None
        return None

    def _load(self, data: bytes, trials: Mapping[str, Trial]) -> object:
        def look_up(key: portable.Id) -> object:
            if key[0] == "checkpoint":
                return checkpoint_at(self._experiment.folder, str(key[1]))
            return trials[str(key[1])] if key[0] == "trial" else None

        return portable.loads(data, self._experiment.record.blobs, look_up)

    def _read(self) -> dict[str, Any]:
        for snapshot in reversed(self._experiment.callback_snapshots):
            if data := read_snapshot(self._experiment.record, snapshot):
                return dict(pickle.loads(data))
            logger.warning(
                "The callbacks' states in %s are damaged, so they lack some results.", snapshot.name
            )
        return {}

    def _stand_in_for(self, callback: Callback) -> Callback:
        kind, outer = type(callback).__name__, callback
        self._counts[kind] += 1
        name = kind if self._counts[kind] == 1 else f"{kind} {self._counts[kind]}"
        with self._past.contained(f"The trials' runs in {name} start anew at each resume"):
            if trackers.is_mlflow(callback):
                contract.require("mlflow")
                outer = self._stand_ins[f"{name}'s runs"] = MlflowRuns(
                    callback, self._past, self._is_cut_short
                )
            elif trackers.is_wandb(callback):
                contract.require("wandb")
                outer = self._stand_ins[f"{name}'s runs"] = WandbRuns(
                    callback, self._past, self._is_cut_short
                )
        if is_stateful(callback):
            outer = self._stand_ins[name] = Stateful(outer, self._past, name)
        return outer
