"""Stand in for the callbacks that a resume would mislead, and keep what they remember in the journal."""

import logging
import pickle
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from ray.tune import Callback

from tune_resume._plan.experiment import Experiment
from tune_resume._ray import contract, trackers
from tune_resume._ray.controller import Controller
from tune_resume._ray.protocols import Trial
from tune_resume._record.journal import read_snapshot
from tune_resume._run import snapshots
from tune_resume._run.callbacks.mlflow import MlflowRuns
from tune_resume._run.callbacks.past import Past
from tune_resume._run.callbacks.stand_in import StandIn
from tune_resume._run.callbacks.stateful import Stateful, is_stateful
from tune_resume._run.callbacks.wandb import WandbRuns

logger = logging.getLogger(__name__)


class CallbackKeeper:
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
        pickles, record = {}, self._experiment.record
        for name, stand_in in self._stand_ins.items():
            with self._past.contained(f"The state of {name} is not saved, so a resume starts it anew"):
                if (remembered := stand_in.remembered()) is not None:
                    pickles[name] = snapshots.dumps(remembered, record)
        last, self._last = self._last, pickle.dumps(pickles)
        return self._last if self._last != last else None

    def go_on(self, trials: Mapping[str, Trial], with_states: bool) -> None:
        """Take up a resume's trials. Callbacks that the user has just replaced go on without states."""
        pickles = self._read()
        for name, stand_in in self._stand_ins.items():
            with self._past.contained(f"{name} does not go on from where it was"):
                is_kept = name in pickles and (with_states or not isinstance(stand_in, Stateful))
                remembered = (
                    snapshots.loads(pickles[name], self._experiment.record, trials) if is_kept else None
                )
                stand_in.go_on(remembered, trials)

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
                outer = self._stand_ins[f"{name}'s runs"] = WandbRuns(callback, self._past)
        if is_stateful(callback):
            outer = self._stand_ins[name] = Stateful(outer, self._past, name)
        return outer
