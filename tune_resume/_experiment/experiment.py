"""`Experiment` holds the state that results from applying the journal's events in order."""

import functools
import json
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from tune_resume._checkpoints.names import index_of
from tune_resume._checkpoints.set_aside import MARK
from tune_resume._checkpoints.state_files import STATE
from tune_resume._experiment.trial import TrialState
from tune_resume._experiment.tune_state import TuneState
from tune_resume._record import events
from tune_resume._record.attempt import Attempt, Origin, Rewind
from tune_resume._record.entries import JournalReader
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record

# The nth event of entry e has the clock e * PER_ENTRY + n, so a clock tells where an event is in the journal.
PER_ENTRY = 10**8


@dataclass
class Experiment:
    """The trials and the search of one experiment. Without a record, `record` is a new and empty one."""

    record: Record
    trials: dict[str, TrialState] = field(default_factory=dict)
    # The newest two of each kind.
    snapshots: list[tuple[int, events.SnapshotSaved]] = field(default_factory=list)  # each with its clock
    callback_snapshots: list[events.CallbacksSaved] = field(default_factory=list)
    searcher_snapshots: list[events.SearcherSaved] = field(default_factory=list)
    closed: str | None = None  # why no more trials are created
    elapsed_s: float = 0.0
    clock: int = 0  # rises with each event
    baseline_clock: int = 0  # the recorded searcher knows the events up to here
    last_entry: int = 0
    last_attempt: int = 0
    lost_entries: int = 0
    unsummarized: int = 0  # the bytes of journal that were read after the summary
    notes: list[str] = field(default_factory=list)  # for the user
    tune_state: TuneState | None = None  # set if the trials must be taken from it, and not from the journal
    caught_up: list[events.Event] = field(default_factory=list)  # what only the trials' folders knew
    notes_on_files: list[str] = field(default_factory=list)  # for the user, about `caught_up`

    def apply_entries(self, journal: JournalReader, last_attempt: int) -> None:
        """Add the entries that follow, up to the end of an attempt. A baseline replaces all before it."""
        new = [
            attempt for attempt in self.record.attempts if self.last_attempt < attempt.number <= last_attempt
        ]
        if new:
            self.notes = []

        first = 0  # the attempt from which on the entries count
        for attempt in reversed(new):
            if attempt.baseline:
                first = attempt.number
                self.rebase(attempt.baseline, first)
                self.lost_entries = 0
                break
        rewinding = [attempt for attempt in new if attempt.requested.rewind and attempt.number >= first]

        def rewind_up_to(number: int) -> None:  # an attempt goes back before any of its events
            while rewinding and rewinding[0].number <= number:
                self.go_back(rewinding.pop(0).requested.rewind)

        for entry in journal:
            self.elapsed_s = entry.elapsed_s
            if entry.attempt >= first:
                rewind_up_to(entry.attempt)
                self.clock = entry.number * PER_ENTRY
                self.apply(entry.events, entry.attempt)
        rewind_up_to(last_attempt)

        self.last_entry = journal.last
        self.last_attempt = last_attempt
        self.unsummarized = journal.size
        self.lost_entries += journal.lost

    @property
    def checksums(self) -> Mapping[str, dict[str, int]]:
        """The CRC-32 of each file of each checkpoint."""
        return ChainMap(*(trial.checksums for trial in self.trials.values()))

    @property
    def savers(self) -> Mapping[str, int]:
        """The attempt that wrote each checkpoint."""
        return ChainMap(*(trial.savers for trial in self.trials.values()))

    @property
    def folder(self) -> Folder:
        return self.record.folder

    @functools.cached_property
    def files(self) -> dict[str, int]:
        """The size of every file in the folder, as it is first asked for."""
        files = self.folder.sizes()
        if self.record.other_launches:  # on an object store, they mark the checkpoints that are in their way
            for trial in self.trials.values():
                for point in trial.points:
                    files.pop(f"{point.checkpoint}/{MARK}", None)
        return files

    @property
    def latest(self) -> Attempt | None:
        """The last attempt, or None if the experiment has no record."""
        return self.record.latest if self.record.attempts else None

    @property
    def unapplied_attempt(self) -> Attempt:
        """The last attempt if it was killed before it could act on its changes, or else an empty one."""
        last = self.latest
        return last if last and self.last_entry < last.first_entry else Attempt()

    @property
    def origin(self) -> Origin:
        """Where a fork came from. It is empty for any other experiment."""
        return self.record.attempts[0].origin if self.record.attempts else Origin()

    @property
    def loop(self) -> str:
        """The script of a hand-written loop, or "" if Tune runs the experiment."""
        return self.latest.loop if self.latest else ""

    @property
    def metric(self) -> str | None:
        """The metric that the user gave to Tune."""
        if self.latest:
            return self.latest.run.metric or None
        return self.tune_state.metric if self.tune_state else None

    @property
    def trainable(self) -> str:
        """The name under which Tune ran the trainable."""
        if self.tune_state and not self.latest:
            return self.tune_state.trials[0].trainable
        return self.record.latest.run.trainable

    @property
    def carries_whole_state(self) -> bool:
        """Whether the last checkpoint of each trial that has one carries the whole state."""
        if self.latest and self.latest.options["state"] == "off":
            return False
        points = (trial.points[-1] for trial in self.in_order())
        return all(STATE in point.files for point in points if point.checkpoint)

    def in_order(self) -> list[TrialState]:
        """Return the trials as they were created, without those of which damage left too little."""
        trials = (trial for trial in self.trials.values() if trial.is_whole_enough)
        return sorted(trials, key=lambda trial: trial.ordinal)

    def rebase(self, baseline: str, attempt: int) -> None:
        """Replace what is known with the events in a blob, which were taken from Tune's own state."""
        self.trials = {}
        self.snapshots = []
        self.callback_snapshots = []
        self.searcher_snapshots = []
        self.closed = None
        self.clock = 0

        self.apply(baseline_events(self.record, baseline), attempt)
        self.baseline_clock = self.clock
        if self.origin:  # its searcher never suggested the trial, and is to suggest no other
            self.closed = events.BY_FORK
            for trial in self.trials.values():
                trial.told = self.clock

    def go_back(self, rewind: Rewind) -> None:
        """Take a trial back to one of its points, unless damage has lost that."""
        trial = self.trials.get(rewind["trial"])
        if not trial:
            return
        point = trial.point_numbered(rewind["serial"])
        if not point:
            return
        trial.go_back(point, rewind["seed"])

        # PBT may have lent the later checkpoints, whose names new ones will take.
        for other in self.trials.values():
            for position, theirs in enumerate(other.points):
                folder, _, name = str(theirs.checkpoint).partition("/")
                if folder == trial.folder and index_of(name) > point.index:
                    other.points[position] = replace(theirs, files={"(set aside)": 0})  # never complete

    def attempt_for(self, checkpoint: str) -> Attempt:
        """Return the attempt whose code loads a checkpoint.

        Under Tune that is the last attempt, whose code the user chose. A loop records any script, even one
        that fails, so there it is the attempt that saved the checkpoint.
        """
        saver = self.savers.get(checkpoint) if self.loop else None
        for attempt in self.record.attempts:
            if attempt.number == saver:
                return attempt
        return self.record.latest

    def apply(self, happened: Iterable[events.Event], attempt: int) -> None:
        """Take in the events of an attempt."""
        for event in happened:
            self.clock += 1
            match event:
                case events.SnapshotSaved():
                    self.snapshots = [*self.snapshots[-1:], (self.clock, event)]
                case events.CallbacksSaved():
                    self.callback_snapshots = [*self.callback_snapshots[-1:], event]
                case events.SearcherSaved():
                    self.searcher_snapshots = [*self.searcher_snapshots[-1:], event]
                case events.SearchClosed():
                    default = events.BY_FORK if self.origin else None  # a fork's search never reopens
                    self.closed = event.reason or default
                case events.NoteTaken():
                    if attempt == self.record.latest.number:
                        self.notes.append(str(event.text))
                case _:
                    if event.trial not in self.trials:
                        self.trials[event.trial] = TrialState(event.trial, created=self.clock)
                    self.trials[event.trial].apply(event, self.clock, attempt)


def baseline_events(record: Record, baseline: str) -> list[events.Event]:
    """Return the events in an attempt's baseline, which is the blob with this hash."""
    return events.from_json(json.loads(record.blobs.get(baseline, "the trials")))
