"""An attempt while it runs, from the callback's `setup` until `tune.run` ends."""

import contextlib
import dataclasses
import functools
import logging
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ray import cloudpickle

from tune_resume._common.containment import Containment
from tune_resume._common.nested import merged
from tune_resume._plan.experiment import Experiment
from tune_resume._plan.plan import TrialPlan
from tune_resume._plan.tune_state import is_saved_state, session_of
from tune_resume._ray import hook, registry, resources
from tune_resume._ray.history import protect_logs
from tune_resume._ray.protocols import Trial
from tune_resume._ray.run import TuneCall
from tune_resume._record.journal import JournalWriter
from tune_resume._record.lease import Lease
from tune_resume._rllib import workers as rllib_workers
from tune_resume._run.checkpoints import CheckpointKeeper
from tune_resume._run.faults import FaultMarks
from tune_resume._run.history import set_earlier_files_aside
from tune_resume._run.realignment import Realignment
from tune_resume._run.recorder import Recorder
from tune_resume._run.search_state import SearchState
from tune_resume._run.self_check import SelfCheck
from tune_resume._run.signals import Handlers, StopRequest
from tune_resume._run.trial_events import ConfigPickler
from tune_resume._worker.setup import Setup

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """What an attempt starts from, beyond its record. The defaults are for a launch into a new folder."""

    used_folders: Collection[str] = ()  # what an earlier experiment has left there
    plans: Sequence[TrialPlan] = ()  # of the trials that a resume brings
    config: Mapping[str, object] = field(default_factory=dict)  # overrides for every trial that runs
    resources: object = None  # what each trial reserves, in place of its own request
    max_running: int | None = None  # if a resume brings more trials than the search would let run


class Session:
    """A launch or resume while it runs. It owns the lease, the journal and the signal handlers.

    Create it after the attempt is recorded, and hand it to a `Supervisor`.
    """

    def __init__(
        self, call: TuneCall, experiment: Experiment, lease: Lease, handlers: Handlers, start: Start
    ) -> None:
        record, controller = experiment.record, call.controller
        self.call, self.experiment, self.lease, self.start = call, experiment, lease, start
        self.stop, self.contained = StopRequest(handlers), Containment()
        self.journal = JournalWriter(record, experiment.elapsed_s, lease.is_ours)
        self._exits = contextlib.ExitStack()
        for step in (self._say_how_to_go_on, lease.release, self.stop.put_back, self.journal.close):
            self._exits.callback(step)
        self.board = hook.Board(f"tune_resume-{uuid.uuid4().hex[:12]}")
        self.faults = FaultMarks(self.board, experiment.trials.values(), self.contained)
        self.configs = ConfigPickler(controller.resolvers, record.blobs)
        self.search_state = SearchState(controller, record)
        self.recorder = Recorder(record, self.journal, self.configs, self.search_state, self.contained)
        self.checkpoints = CheckpointKeeper(experiment.folder, record.latest.options["checkpoint_every_s"])
        plans = () if record.latest.rllib else start.plans  # RLlib's state is in Tune's checkpoints alone
        self.realignment = Realignment(controller, experiment, plans, self.board, self.recorder)
        self.self_check = SelfCheck(record, start.plans, self.recorder)
        self._exits.callback(self.self_check.close)
        if not call.has_resumed:  # Ray's own restore starts from the uploaded logs
            with self.contained("The logs of a trial that is paused may lose rows, as under plain Ray"):
                protect_logs(controller.callbacks)

    def set_workers_up(self, setup: Setup, variables: Mapping[str, str]) -> None:
        """Have this attempt's actors install `setup`, with RLlib's steps, and get the variables."""
        attempt, prefix = self.experiment.record.latest, self.board.prefix
        pinned = [cloudpickle.dumps(self.start.config)] if self.start.config and attempt.rllib else []
        carried = attempt.options["state"]
        if attempt.rllib and carried != "off":
            variables = {**rllib_workers.hash_seed(self.experiment.record.attempts[0]), **variables}
        setup = dataclasses.replace(
            setup,
            registry_prefix=prefix,
            early_steps=(
                functools.partial(rllib_workers.prepare, attempt.options["metrics"]),
                functools.partial(
                    rllib_workers.carry_state, carried, prefix, " ".join(sorted(attempt.sources))
                ),
            ),
            late_steps=tuple(functools.partial(rllib_workers.pin_overrides, data) for data in pinned),
        )
        shared = setup.registrations.shared
        self._exits.enter_context(registry.published(prefix, shared, lambda: self.stop.is_requested))
        exported = hook.export(setup.for_workers(), is_optional=not setup.resumed_at, prefix=prefix)
        self.call.controller.give_actors({**variables, **exported})

    def add_new_trial(self, trial: Trial, ordinal: int | None = None) -> None:
        """Put a trial that the search has just created into the controller and the journal."""
        if resolvers := self.call.controller.resolvers:
            trial.resolve_config_placeholders(resolvers)
        self.apply_overrides(trial)
        self.call.controller.add_resolved(trial)
        trial.init_local_path()  # names its folder
        if trial.relative_logdir in self.start.used_folders:
            with self.contained("A trial shares its folder with the files of an earlier experiment"):
                set_earlier_files_aside(self.experiment.record, trial.relative_logdir)
        self.recorder.created(trial, ordinal)

    def apply_overrides(self, trial: Trial) -> None:
        if self.start.config:
            trial.config = merged(trial.config, self.start.config)
        if self.start.resources is not None:
            resources.force(trial, self.start.resources)

    def retire_old_state(self, tuner_file: bytes | None) -> None:
        """Set the state files of earlier attempts aside, since Tune picks among them by local time."""
        folder, record = self.experiment.folder, self.experiment.record
        for name in folder.names():
            if is_saved_state(name) and session_of(record.latest.state_file) not in name:
                record.set_aside(name)
        if tuner_file and folder.read("tuner.pkl") != tuner_file:
            record.set_aside("tuner.pkl")
            folder.write("tuner.pkl", tuner_file)

    def close(self) -> None:
        with self.contained("The record was not closed in good order"):
            self._exits.close()

    def _say_how_to_go_on(self) -> None:
        if self.call.interrupt.is_set():
            folder = str(self.experiment.folder)
            logger.warning("Stopped. Go on with tune_resume.safe_restore(%r).fit()", folder)
