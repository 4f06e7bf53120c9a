"""This module holds the session of an attempt that Tune runs, from the callback's `setup` to the end."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace

from tune_resume._code.output.driver import keeping_output
from tune_resume._common.nested import flattened, merged
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.tune_state import misleading_state
from tune_resume._integrations.callbacks.past import EarlierResults
from tune_resume._integrations.callbacks.states import CallbackStates
from tune_resume._logs.files import LogMarker
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._ray import resources, schedulers
from tune_resume._ray.history import protect_logs
from tune_resume._ray.protocols import Checkpoint, Trial
from tune_resume._ray.run import TuneCall
from tune_resume._record.events import CallbacksSaved, SearcherSaved, SnapshotSaved
from tune_resume._record.lease import Lease
from tune_resume._run.marks import TrainableMarks
from tune_resume._run.realignment import Realignment
from tune_resume._run.session import Session, Start
from tune_resume._run.shared_folders import SharedFolders
from tune_resume._run.signals.handlers import Handlers
from tune_resume._run.staged_files import StagedFiles
from tune_resume._run.state_file import StateFileWriter
from tune_resume._search.state import SearchState
from tune_resume._secrets import references
from tune_resume._worker.setup import Setup

logger = logging.getLogger(__name__)


class TuneSession(Session):
    """The session of a call of `tune.run`. Hand it to a `Supervisor`."""

    def __init__(
        self, call: TuneCall, experiment: Experiment, lease: Lease, handlers: Handlers, start: Start
    ) -> None:
        record = experiment.record
        controller = call.controller
        self.call = call
        self.search_state = SearchState(controller, record)
        self.configs = ConfigPickler(controller.resolvers, record.blobs)
        super().__init__(experiment, lease, handlers, start, self.configs.dumps, self.search_state)
        self._exits.callback(self._say_how_to_go_on)

        past = EarlierResults(experiment, start.plans, self.contained)
        self.callbacks = CallbackStates(controller, experiment, past, self._is_cut_short)
        self.recorder.keep_snapshots(SearcherSaved, self.search_state.whole_searcher, "The searcher's trials")
        self.recorder.keep_snapshots(
            SnapshotSaved, self.search_state.snapshot, "The searcher and the scheduler"
        )
        self.recorder.keep_snapshots(CallbacksSaved, self.callbacks.snapshot, "The callbacks")

        if start.plans or not call.has_resumed:  # Tune's own trials start from the uploaded logs
            with self.contained("The logs of a trial that is paused may lose rows, as under plain Ray"):
                protect_logs(controller.callbacks)
                self.log_marker = LogMarker(controller.callbacks)

        plans = () if record.latest.run.rllib else start.plans  # RLlib's state is in Tune's checkpoints alone
        self.realignment = Realignment(controller, self, plans)
        self.trainable_marks = TrainableMarks(self.kv, record.latest, self.contained)
        self.state_file_writer = StateFileWriter(controller)
        self.staged_files = StagedFiles(call, experiment.folder, self.recorder)
        self._shared_folders = SharedFolders(record)
        self.checkpoints.in_use = self._checkpoints_in_use

    def set_workers_up(self, setup: Setup, variables: Mapping[str, str]) -> None:
        """Have this attempt's actors install `setup`, with RLlib's steps, and get the variables."""
        # Under Ray's own restore, workers get no recorded source, but they write into the same project.
        sources = setup.sources or dict.fromkeys(self.experiment.record.latest.sources, True)
        self._exits.enter_context(keeping_output(replace(setup.code, sources=sources)))
        self.call.controller.give_actors({**self.variables_for_workers(setup), **variables})

    def add_new_trial(self, trial: Trial, ordinal: int | None = None) -> None:
        """Put a trial that the search has just created into the controller and the journal."""
        self.search_state.note_suggestion(trial)  # before an override changes what was suggested
        if resolvers := self.call.controller.resolvers:
            trial.resolve_config_placeholders(resolvers)
        self.apply_overrides(trial)
        if self.call.has_resumed:  # a search that Tune has restored still has the last run's places
            trial.storage = copy.copy(self.call.spec["storage"])

        self.call.controller.add_resolved(trial)
        trial.init_local_path()  # names its folder
        if trial.relative_logdir in self.start.used_folders:
            with self.contained("A trial shares its folder with the files of an earlier experiment"):
                trial.storage.current_checkpoint_index = self._shared_folders.clear(trial.relative_logdir)
        self.recorder.created(trial, ordinal)

    def apply_overrides(self, trial: Trial) -> None:
        """Give a trial the config and the resources that a resume has asked for."""
        if self.start.config:
            trial.config = merged(trial.config, self.start.config)
            values = flattened(self.start.config)
            trial.evaluated_params = {
                key: values.get(key, old) for key, old in trial.evaluated_params.items()
            }
        if self.start.resources is not None:
            resources.force(trial, self.start.resources)

    def replace_tunes_state(self, tuner_file: bytes | None) -> None:
        """Have Tune save the trials that a resume has restored, and retire its earlier files."""
        if self.start.plans:  # first, so that Tune's files are valid at every instant
            self.call.controller.tunes.checkpoint(force=True, wait=True)
        with self.contained("Ray's own restore may take an earlier attempt's state for this one's"):
            self.retire_old_state(tuner_file)

    def retire_old_state(self, tuner_file: bytes | None) -> None:
        """Set aside the files of earlier attempts that Tune could take for this one's."""
        folder = self.experiment.folder
        record = self.experiment.record
        for name in misleading_state(folder.names(), record.latest.state_file):
            record.set_aside(name)

        if not tuner_file:
            return
        present = folder.read("tuner.pkl")
        if present != tuner_file:
            has_secrets = references.current().occur_in(tuner_file + (present or b""))
            if not has_secrets:  # an earlier launch's has them too, if perhaps with other values
                record.set_aside("tuner.pkl")
            folder.write("tuner.pkl", tuner_file)

    def _checkpoints_in_use(self) -> list[Checkpoint]:
        live = self.call.controller.tunes.get_live_trials()
        latest = [trial.checkpoint for trial in live if trial.checkpoint]
        return [*latest, *schedulers.checkpoints_to_clone(self.search_state.scheduler_proxy.scheduler)]

    def _is_cut_short(self) -> bool:
        return self.call.interrupt.is_set() or self.call.controller.is_failing_fast

    def _say_how_to_go_on(self) -> None:
        if self.call.interrupt.is_set():
            arguments = self.experiment.folder.as_arguments
            logger.warning("Stopped. Go on with tune_resume.safe_restore(%s).fit()", arguments)
