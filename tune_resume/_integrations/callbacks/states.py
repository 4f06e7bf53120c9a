"""Put proxies in front of the callbacks that a resume would mislead, and journal their states."""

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
from tune_resume._integrations.callbacks.past import EarlierResults
from tune_resume._integrations.callbacks.proxy import CallbackProxy
from tune_resume._integrations.callbacks.stateful import StatefulProxy, is_stateful
from tune_resume._integrations.callbacks.tracker_internals import is_mlflow, is_wandb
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
    """The proxies of an attempt's callbacks. `is_cut_short` tells whether unfinished trials will go on."""

    def __init__(
        self,
        controller: Controller,
        experiment: Experiment,
        past: EarlierResults,
        is_cut_short: Callable[[], bool],
    ) -> None:
        self._experiment = experiment
        self._past = past
        self._is_cut_short = is_cut_short
        self._proxies: dict[str, CallbackProxy] = {}  # by the names under which their states are stored
        self._counts = Counter[str]()
        # An empty snapshot is needed only to outdate one of callbacks that have been replaced.
        self._last = None if experiment.callback_snapshots else pickle.dumps({})
        controller.replace_callbacks(list(map(self._proxy_for, controller.callbacks)))

    @property
    def stateful(self) -> list[str]:
        """The names of the callbacks that have a `get_state` of their own."""
        return [name for name, proxy in self._proxies.items() if isinstance(proxy, StatefulProxy)]

    def snapshot(self) -> bytes | None:
        """Return a pickle of the callbacks' states, or None if the last one still holds."""
        began = time.monotonic()
        blobs = self._experiment.record.blobs
        pickles = {}
        for name, proxy in self._proxies.items():
            with self._past.contained(f"The state of {name} is not saved, so a resume starts it anew"):
                state = proxy.state_for_resume()
                if state is not None:
                    pickles[name] = portable.dumps(state, blobs, partial(self._identify, name))
        if time.monotonic() - began > _SLOW_SNAPSHOT_S:
            self._past.contained.warn_once(
                "slow callbacks",
                f"Saving the state of {' and '.join(self.stateful)} takes over {_SLOW_SNAPSHOT_S:g} s, "
                "and trials wait for it after each checkpoint. Keep less in get_state().",
            )

        data = pickle.dumps(pickles)
        if data == self._last:
            return None
        self._last = data
        return data

    def restore(self, trials: Mapping[str, Trial], with_states: bool) -> None:
        """Take up a resume's trials. Callbacks that the user has just replaced go on without states."""
        pickles = self._read()
        for name, proxy in self._proxies.items():
            with self._past.contained(f"{name} does not go on from where it was"):
                is_kept = name in pickles and (with_states or not isinstance(proxy, StatefulProxy))
                proxy.on_resume(self._load(pickles[name], trials) if is_kept else None, trials)

    def _identify(self, name: str, item: object) -> portable.Id | None:
        """Return the id of an object in a state that a resume makes anew, or cannot have."""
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

    def _proxy_for(self, callback: Callback) -> Callback:
        """Return what Tune calls for a callback: one proxy, one proxy inside another, or the callback."""
        kind = type(callback).__name__
        self._counts[kind] += 1
        name = kind if self._counts[kind] == 1 else f"{kind} {self._counts[kind]}"

        outer = callback
        with self._past.contained(f"The trials' runs in {name} start anew at each resume"):
            if is_mlflow(callback):
                contract.require("mlflow")
                outer = MlflowRuns(callback, self._past, self._is_cut_short)
            elif is_wandb(callback):
                contract.require("wandb")
                outer = WandbRuns(callback, self._past, self._is_cut_short)
        if outer is not callback:
            self._proxies[f"{name}'s runs"] = outer
        if is_stateful(callback):
            outer = self._proxies[name] = StatefulProxy(outer, self._past, name)
        return outer
