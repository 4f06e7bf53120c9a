"""This module takes snapshots of the searcher and the scheduler, and restores both at a resume."""

import contextlib
import logging
import pickle
from collections.abc import Collection, Mapping
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, HyperBandScheduler, TrialScheduler
from ray.tune.utils import flatten_dict

from tune_resume._common.containment import Containment, contained
from tune_resume._common.progress import counted
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.rows import Row
from tune_resume._experiment.trial import TrialState
from tune_resume._ray import schedulers, search
from tune_resume._ray.controller import Controller
from tune_resume._ray.patches import Function, around, patch
from tune_resume._ray.protocols import Trial
from tune_resume._record.blobs import digest_of
from tune_resume._record.entries import read_snapshot
from tune_resume._record.events import ERROR, PAUSED, PENDING, Snapshot
from tune_resume._record.record import Record
from tune_resume._results.encoding import reported
from tune_resume._search.lost_trials import LostTrials
from tune_resume._search.scheduler_proxy import SchedulerProxy
from tune_resume._search.searcher_calls import SearcherCalls, make_again
from tune_resume._search.snapshots import dumps, loads

logger = logging.getLogger(__name__)

# Their memory follows from the results, so it needs no snapshot, whose cost would grow with the trials.
_REPLAYED = (FIFOScheduler, ASHAScheduler, tune.schedulers.MedianStoppingRule)


class SearchState:
    """Saves and restores what a controller's searcher and scheduler have learned."""

    def __init__(self, controller: Controller, record: Record) -> None:
        self._controller = controller
        self._record = record
        self._search = controller.search_alg
        self.scheduler_proxy = SchedulerProxy(controller.tunes.scheduler_alg)
        controller.wrap_scheduler(self.scheduler_proxy)
        self._unpicklable = set(record.latest.unrecorded)
        self._warnings = Containment()
        self._has_suggested = False
        self._calls = SearcherCalls(self._search)
        self.lost_trials = LostTrials(controller, self._save_whole_next)

    @property
    def needs_snapshots(self) -> bool:
        """Whether the scheduler has memory that only a snapshot can restore."""
        return type(self.scheduler_proxy.scheduler) not in _REPLAYED and "scheduler" not in self._unpicklable

    def note_suggestion(self, trial: Trial) -> None:
        self._has_suggested = True
        self._calls.note_suggestion(trial)

    def _save_whole_next(self) -> None:
        """Note a change of the searcher that a resume could not make again from the journal."""
        self._has_suggested = True
        self._calls.start_from("")

    def bracket_of(self, trial: Trial) -> int | None:
        return schedulers.bracket_of(self.scheduler_proxy.scheduler, trial.trial_id)

    def whole_searcher(self) -> bytes | None:
        """Return a pickle of a searcher whose snapshots only list its calls, if a new one is due."""
        if not (self._has_suggested and self._calls.needs_base):
            return None
        data = self._pickled("searcher", self._search.searcher)
        whole = data and pickle.dumps({"searcher": data})
        self._calls.start_from(digest_of(whole) if whole else "")
        return whole

    def snapshot(self) -> bytes | None:
        """Return a pickle of the state, or None if the last one still holds."""
        if not (self._has_suggested or self.needs_snapshots):
            return None
        self._has_suggested = False

        members: dict[str, object] = {}
        if self._calls.base:
            members["calls"] = self._calls.base, self._calls.calls
        elif search.suggests(self._search):
            members["searcher"] = self._search.searcher
        if self.needs_snapshots:
            members["scheduler"] = self.scheduler_proxy.scheduler
            members["allocations"] = self.scheduler_proxy.allocations()

        pickles = {}
        for name, member in members.items():
            if data := self._pickled(name, member):
                pickles[name] = data
        return pickle.dumps({**pickles, "random": search.random_state()})

    def _pickled(self, name: str, member: object) -> bytes | None:
        if name in self._unpicklable:
            return None
        try:
            return dumps(member, self._record)
        except Exception as error:  # the next snapshot tries again
            outcome = "be told its trials again" if name == "searcher" else "start without its memory"
            text = f"The {name} {type(member).__name__} cannot be pickled ({error})"
            self._warnings.warn_once(name, f"{text}, so at a resume it will {outcome}.")
            return None

    def restore(
        self,
        experiment: Experiment,
        trials: Mapping[str, Trial],
        reopened: Collection[str],
        has_new_resources: bool,
    ) -> None:
        """Restore the state. `trials` are already in the controller, and unknown to the scheduler."""
        snapshots = []  # those that can be read, with the newest first
        for clock, snapshot in reversed(experiment.snapshots):
            if members := self._read(snapshot):
                snapshots.append((clock, members))
        known = [trial for trial in experiment.in_order() if trial.id in trials]
        if search.suggests(self._search):
            self._restore_searcher(experiment, known, snapshots, trials)

        # An older snapshot could keep trials paused for ever, or repeat random draws.
        newest = snapshots[0][1] if snapshots and snapshots[0][0] == experiment.snapshots[-1][0] else {}
        if type(self.scheduler_proxy.scheduler) in _REPLAYED:
            self._replay_scheduler(known, trials)
        else:
            saved = self._load(newest, "scheduler", trials)
            if has_new_resources:
                schedulers.forget_base_resources(saved)
            self._restore_scheduler(saved, trials, reopened)
            if not has_new_resources:
                self.scheduler_proxy.restore_allocations(
                    self._load(newest, "allocations", trials) or {}, trials
                )
            if saved is not None:
                self._conclude([trial for trial in known if trial.ended > snapshots[0][0]], trials)

        if known:
            search.set_random_state(newest.get("random"))
        self._has_suggested = True

    def _read(self, snapshot: Snapshot) -> dict[str, Any]:
        data = read_snapshot(self._record, snapshot)
        return dict(pickle.loads(data)) if data else {}

    def _load(self, members: Mapping[str, bytes], name: str, trials: Mapping[str, Trial]) -> Any:
        try:
            return loads(members[name], self._record, trials) if name in members else None
        except Exception as error:
            if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
                raise  # it may load at the next try
            logger.warning("The saved %s cannot be loaded: %r", name, error)
            return None

    def _load_searcher(self, experiment: Experiment, members: Mapping[str, bytes]) -> Any:
        base, calls = self._load(members, "calls", {}) or ("", [])
        for whole in experiment.searcher_snapshots:
            if whole.digest == base:
                members = self._read(whole)
                break
        searcher = self._load(members, "searcher", {})
        if searcher is not None:
            make_again(searcher, calls)
        return searcher

    def _restore_searcher(
        self,
        experiment: Experiment,
        known: list[TrialState],
        snapshots: list[tuple[int, dict[str, bytes]]],
        trials: Mapping[str, Trial],
    ) -> None:
        """Load the newest searcher that loads, and tell it of the trials since its snapshot."""
        searcher = self._search.searcher
        since = 0 if "searcher" in self._unpicklable else experiment.baseline_clock
        for clock, members in snapshots:
            loaded = self._load_searcher(experiment, members)
            if loaded is not None:
                searcher = loaded
                since = clock
                break

        events = [(trial.created, "suggest", trial) for trial in known if trial.created > since]
        events += [(trial.told, "tell", trial) for trial in known if trial.told > since]
        for _, event, trial in sorted(events, key=lambda event: event[0]):
            if event == "suggest":
                searcher.suggest(trial.id)
            elif trial.was_told_as_failed:
                searcher.on_trial_complete(trial.id, result=None, error=True)
            else:
                searcher.on_trial_complete(trial.id, result=_flat(trial.last_row) or None, error=False)
        search.set_searcher(self._search, searcher, len(known))

        if limiter := search.limiter_of(self._search):  # a trial that the journal lost must not hold a place
            limiter.live_trials &= {trial.id for trial in known}
        for trial in known:
            if trial.told:
                continue
            if trial.status == ERROR:
                self.lost_trials.add(trial.id)
            elif not trial.has_finished:
                search.take_place(self._search, trial.id)
        self._filter_late_calls(known, trials)

    def _filter_late_calls(self, known: list[TrialState], trials: Mapping[str, Trial]) -> None:
        """Keep calls from the searcher about trials that it was told have ended, and may have forgotten."""
        told = {trial.id for trial in known if trial.told}
        failed = {trial.id for trial in known if trial.failures}  # Tune's own restore passes their results on
        takes_late_results = search.takes_late_results(self._search)
        without_value = {trial.id: trials[trial.id] for trial in known if trial.was_told_as_failed}

        def on_result(tell: Function, trial_id: str, *args: object, **options: object) -> None:
            if trial_id not in told:
                tell(trial_id, *args, **options)
            elif takes_late_results and trial_id in failed:
                loss = "The searcher does not take the results of a trial that is resumed after a failure"
                with contained(loss):
                    tell(trial_id, *args, **options)

        def on_complete(tell: Function, trial_id: str, result: Any = None, **options: object) -> None:
            if trial_id not in told:
                tell(trial_id, result, **options)
            elif trial_id in without_value and result:
                self._add_point(without_value.pop(trial_id), result)

        patch(self._search, "on_trial_result", around(on_result))
        patch(self._search, "on_trial_complete", around(on_complete))

    def _add_point(self, trial: Trial, result: Mapping[str, object]) -> None:
        """Give the final result of a trial that the searcher takes for failed as that of a new point."""
        loss = "The searcher does not learn how a trial ends that is resumed after a failure"
        with contained(loss), contextlib.suppress(NotImplementedError):
            metric = search.innermost(self._search).metric  # a wrapper copies it before Tune has set it
            self._search.searcher.add_evaluated_point(dict(trial.evaluated_params), result[metric])
            self._save_whole_next()

    def _replay_scheduler(self, known: list[TrialState], trials: Mapping[str, Trial]) -> None:
        """Show a new scheduler the trials, their results and their ends, in the order of the journal."""
        scheduler = self.scheduler_proxy.scheduler
        if type(scheduler) is FIFOScheduler:
            return
        controller = self._controller.for_scheduler()
        is_asha = type(scheduler) is ASHAScheduler

        events: list[tuple[int, TrialState, Row | None]] = []
        for trial in known:
            scheduler.on_trial_add(controller, trials[trial.id])
            if is_asha and trial.bracket is not None:
                schedulers.set_bracket(scheduler, trial.id, trial.bracket)
            # ASHA judges a trial once at each rung, so a verdict on a rolled-back row still stands.
            undone = (row for row in trial.undone if is_asha and not row.values.get("done"))
            events += [(row.clock, trial, row) for row in (*trial.history, *undone)]
            if trial.has_finished and trial.was_concluded and trial.rows:
                events.append((trial.ended, trial, None))

        events.sort(key=lambda event: event[0])
        for _, trial, row in counted("Showing the scheduler the results", events):
            if row is None:
                scheduler.on_trial_complete(controller, trials[trial.id], _flat(trial.last_row))
            elif row.judged:  # only now, so that rows are read in the journal's order
                scheduler.on_trial_result(controller, trials[trial.id], _flat(row))

    def _restore_scheduler(
        self, saved: TrialScheduler | None, trials: Mapping[str, Trial], reopened: Collection[str]
    ) -> None:
        """Put the `saved` scheduler in place, if any, and add the trials that the scheduler lacks."""
        if saved is not None:
            self.scheduler_proxy.scheduler = saved
            new = [
                trial
                for trial in trials.values()
                if not trial.is_finished()
                and schedulers.has_forgotten(saved, trial, trial.trial_id in reopened)
            ]
        else:
            if any(trial.run_metadata.last_result for trial in trials.values()):
                name = type(self.scheduler_proxy.scheduler).__name__
                logger.warning("The scheduler %s starts without its memory: none was saved.", name)
            waits_for_all = isinstance(self.scheduler_proxy.scheduler, HyperBandScheduler)
            new = [trial for trial in trials.values() if not (waits_for_all and trial.is_finished())]

        for trial in new:
            if trial.status == PAUSED:
                self._controller.set_status(trial, PENDING)
            self.scheduler_proxy.scheduler.on_trial_add(self._controller.for_scheduler(), trial)

    def _conclude(self, ended: list[TrialState], trials: Mapping[str, Trial]) -> None:
        """Tell the scheduler of the trials that have ended since its snapshot."""
        scheduler = self.scheduler_proxy.scheduler
        controller = self._controller.for_scheduler()
        for trial in ended:
            if trial.has_finished and trial.was_concluded:
                scheduler.on_trial_complete(controller, trials[trial.id], _flat(trial.last_row))
            elif trial.has_failed:
                scheduler.on_trial_error(self._controller.tunes, trials[trial.id])


def _flat(row: Row) -> dict[str, object]:
    return dict(flatten_dict(reported(row)))
