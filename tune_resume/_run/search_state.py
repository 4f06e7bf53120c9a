"""What searchers, schedulers and stoppers remember. Tune saves only searchers, and not with its trials."""

from __future__ import annotations

import contextlib
import functools
import logging
import pickle
from collections.abc import Collection, Mapping
from typing import Any

import ray
from ray.train._internal.session import _FutureTrainingResult
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, HyperBandScheduler, MedianStoppingRule
from ray.tune.utils import flatten_dict

from tune_resume._pickles import portable as pickling
from tune_resume._plan.experiment import ERROR, Row, Snapshot, State, TrialState
from tune_resume._ray import search
from tune_resume._record.blobs import digest_of
from tune_resume._record.record import Record
from tune_resume._run import checkpoints
from tune_resume._run import results as values

logger = logging.getLogger(__name__)

# Their memory follows from the results, so it needs no snapshot, whose cost would grow with the trials.
_REPLAYED = (FIFOScheduler, ASHAScheduler, MedianStoppingRule)


class SchedulerTap:
    """Stands between the controller and its scheduler."""

    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        self.was_asked = False
        self.is_deaf = False  # while trials that it may know already are put back

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "scheduler"), name)

    def on_trial_add(self, controller: Any, trial: Any) -> None:
        if not self.is_deaf:
            self.scheduler.on_trial_add(controller, trial)

    def on_trial_result(self, controller: Any, trial: Any, result: Any) -> Any:
        self.was_asked = True
        return self.scheduler.on_trial_result(controller, trial, result)


class Memory:
    def __init__(self, controller: Any, record: Record) -> None:
        self._controller = controller
        self._record = record
        self._search = controller.search_alg
        self.tap = controller._scheduler_alg = SchedulerTap(controller._scheduler_alg)
        self._unpicklable: set[str] = set(record.latest.unrecorded)
        self._has_suggested = False

    @property
    def needs_snapshots(self) -> bool:
        return type(self.tap.scheduler) not in _REPLAYED and "scheduler" not in self._unpicklable

    def note_suggestion(self) -> None:
        self._has_suggested = True

    def bracket_of(self, trial: Any) -> int | None:
        """ASHA draws it at random."""
        scheduler = self.tap.scheduler
        if type(scheduler) is not ASHAScheduler or trial.trial_id not in scheduler._trial_info:
            return None
        return int(scheduler._brackets.index(scheduler._trial_info[trial.trial_id]))

    def snapshot(self) -> bytes | None:
        """None if the last one still holds."""
        has_suggested, self._has_suggested = self._has_suggested, False
        if not (has_suggested or self.needs_snapshots):
            return None
        members = {"searcher": self._search.searcher} if search.suggests(self._search) else {}
        members |= {"scheduler": self.tap.scheduler} if self.needs_snapshots else {}
        pickles = {name: self._pickled(name, member) for name, member in members.items()}
        return pickle.dumps(
            {**{name: data for name, data in pickles.items() if data}, "random": search.random_state()}
        )

    def _pickled(self, name: str, member: Any) -> bytes | None:
        if name in self._unpicklable:
            return None
        try:
            return pickling.dumps(member, self._record.blobs, _identify)
        except Exception as error:
            self._unpicklable.add(name)
            outcome = "be told its trials again" if name == "searcher" else "start without its memory"
            logger.warning(
                "The %s %s cannot be pickled (%s), so at a resume it will %s.",
                name,
                type(member).__name__,
                error,
                outcome,
            )
            return None

    def restore(self, state: State, trials: Mapping[str, Any], reopened: Collection[str]) -> None:
        """`trials` are already in the controller, and unknown to the scheduler."""
        readable = ((snapshot, self._read(snapshot)) for snapshot in reversed(state.snapshots[-2:]))
        snapshots = [(snapshot, members) for snapshot, members in readable if members]
        known = [trial for trial in state.in_order() if trial.id in trials]
        if search.suggests(self._search):
            self._restore_searcher(state, known, snapshots)
        # An older snapshot could keep trials paused for ever, or repeat random draws.
        newest = snapshots[0][1] if snapshots and snapshots[0][0] == state.snapshots[-1] else {}
        if type(self.tap.scheduler) in _REPLAYED:
            self._replay_scheduler(known, trials)
        else:
            saved = self._load(newest, "scheduler", trials)
            self._restore_scheduler(saved, trials, reopened)
            if saved is not None:
                self._conclude([t for t in known if t.ended > state.snapshots[-1].clock], trials)
        if known:
            search.set_random_state(newest.get("random"))
        self._has_suggested = True

    def _read(self, snapshot: Snapshot) -> dict[str, Any]:
        data = self._record.snapshots.read(snapshot.name) or b""
        return dict(pickle.loads(data)) if digest_of(data) == snapshot.digest else {}

    def _load(self, members: dict[str, Any], name: str, trials: Mapping[str, Any]) -> Any:
        def look_up(key: tuple[str, Any]) -> Any:
            experiment = self._record.experiment
            if key[0] == "checkpoint" and key[1] and experiment.exists(key[1]):
                return checkpoints.checkpoint_at(experiment, key[1])
            return trials[key[1]] if key[0] == "trial" else None

        try:
            return pickling.loads(members[name], self._record.blobs, look_up) if name in members else None
        except Exception as error:
            logger.warning("The saved %s cannot be loaded: %r", name, error)
            return None

    def _restore_searcher(
        self, state: State, known: list[TrialState], snapshots: list[tuple[Snapshot, dict[str, Any]]]
    ) -> None:
        loaded = ((snapshot.clock, self._load(members, "searcher", {})) for snapshot, members in snapshots)
        recorded = (0 if "searcher" in self._unpicklable else state.baseline_clock), self._search.searcher
        since, searcher = next((pair for pair in loaded if pair[1] is not None), recorded)
        events = [(t.created, "suggest", t) for t in known] + [(t.told, "tell", t) for t in known]
        for clock, event, trial in sorted(events, key=lambda event: event[0]):
            if clock > since and event == "suggest":
                searcher.suggest(trial.id)
            elif clock > since:
                has_failed = trial.status == ERROR
                result = None if has_failed else _flat(trial.last_row) or None
                searcher.on_trial_complete(trial.id, result=result, error=has_failed)
        self._search.searcher, self._search._counter = searcher, len(known)
        if limiter := search.limiter_of(self._search):  # a trial that the journal lost must not hold a place
            limiter.live_trials &= {trial.id for trial in known}
        _mute(self._search, {trial.id for trial in known if trial.told})

    def _replay_scheduler(self, known: list[TrialState], trials: Mapping[str, Any]) -> None:
        scheduler, controller = self.tap.scheduler, self._controller._wrapped()
        if type(scheduler) is FIFOScheduler:
            return
        is_asha = type(scheduler) is ASHAScheduler
        events: list[tuple[int, TrialState, Row | None]] = []
        for trial in known:
            scheduler.on_trial_add(controller, trials[trial.id])
            if is_asha and trial.bracket is not None:
                scheduler._trial_info[trial.id] = scheduler._brackets[trial.bracket]
            # ASHA judges a trial once at each rung, so a verdict on a rolled-back row still stands.
            rows = [*(row for _, row in sorted(trial.rows.items())), *(trial.undone if is_asha else ())]
            events += [(row.clock, trial, row) for row in rows if row.judged]
            if trial.has_finished and trial.was_concluded and trial.rows:
                events.append((trial.ended, trial, None))
        for _, trial, row in sorted(events, key=lambda event: event[0]):
            if row is None:
                scheduler.on_trial_complete(controller, trials[trial.id], _flat(trial.last_row))
            else:
                scheduler.on_trial_result(controller, trials[trial.id], _flat(row))

    def _restore_scheduler(self, saved: Any, trials: Mapping[str, Any], reopened: Collection[str]) -> None:
        if saved is not None:
            self.tap.scheduler = saved
            unfinished = (trial for trial in trials.values() if not trial.is_finished())
            new = [trial for trial in unfinished if _has_forgotten(saved, trial, reopened)]
        else:
            if any(trial.run_metadata.last_result for trial in trials.values()):
                logger.warning(
                    "The scheduler %s starts without its memory: none was saved.",
                    type(self.tap.scheduler).__name__,
                )
            waits_for_all = isinstance(self.tap.scheduler, HyperBandScheduler)
            new = [trial for trial in trials.values() if not (waits_for_all and trial.is_finished())]
        for trial in new:
            if trial.status == Trial.PAUSED:
                self._controller._set_trial_status(trial, Trial.PENDING)
            self.tap.scheduler.on_trial_add(self._controller._wrapped(), trial)

    def _conclude(self, ended: list[TrialState], trials: Mapping[str, Any]) -> None:
        """Tell the scheduler of the trials that have ended since its snapshot."""
        scheduler, controller = self.tap.scheduler, self._controller._wrapped()
        for trial in ended:
            if trial.has_finished and trial.was_concluded:
                scheduler.on_trial_complete(controller, trials[trial.id], _flat(trial.last_row))
            elif trial.has_failed:
                scheduler.on_trial_error(self._controller, trials[trial.id])


def _flat(row: Row) -> dict[str, Any]:
    return dict(flatten_dict(values.reported(row)))


def _has_forgotten(scheduler: Any, trial: Any, reopened: Collection[str]) -> bool:
    """HyperBand takes a trial that has ended out of its bracket, and PBT keeps its state."""
    if isinstance(scheduler, HyperBandScheduler):
        return trial not in scheduler._trial_info[trial][0].current_trials()
    return trial.trial_id in reopened and trial not in getattr(scheduler, "_trial_state", ())


def _identify(item: Any) -> tuple[str, Any] | None:
    if isinstance(item, Trial):
        return "trial", item.trial_id
    if isinstance(item, _FutureTrainingResult):  # PBT keeps these in place of checkpoints
        with contextlib.suppress(Exception):
            return "checkpoint", checkpoints.relative_path(ray.get(item.future, timeout=5).checkpoint)
        return "checkpoint", None
    if isinstance(item, checkpoints.Checkpoint):
        return "checkpoint", checkpoints.relative_path(item)
    if isinstance(item, ray.ObjectRef | ray.actor.ActorHandle):  # in the configs inside results
        return "dropped", None
    return None


def _mute(search_alg: Any, trial_ids: set[str]) -> None:
    """A searcher takes no more news of a trial that it was told has ended."""

    def forward(tell: Any, trial_id: str, *args: Any, **kwargs: Any) -> None:
        if trial_id not in trial_ids:
            tell(trial_id, *args, **kwargs)

    search_alg.on_trial_result = functools.partial(forward, search_alg.on_trial_result)
    search_alg.on_trial_complete = functools.partial(forward, search_alg.on_trial_complete)
