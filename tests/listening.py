"""Attempts of one experiment as its callbacks see them, without a cluster."""

from types import SimpleNamespace

from ray.tune.experiment import Trial

from tests import synthetic
from tune_resume._common.containment import Containment
from tune_resume._experiment.summary import read_journal
from tune_resume._integrations.callbacks.past import EarlierResults
from tune_resume._integrations.callbacks.states import CallbackStates
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._record.events import CallbacksSaved
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record


def new_trial(trial_id):
    return Trial("train", trial_id=trial_id, stub=True)


class Attempt:
    """Adds an attempt with these facts to the record at `path`, and sets its one callback up."""

    def __init__(self, path, callback, facts=(), *, ids="a", **fields):
        kind = "resume" if Record.read(Folder.at(path)) else "launch"
        synthetic.write(path, facts, **{"kind": kind, "uid": "f" * 32} | fields)
        self.experiment = read_journal(Record.read(Folder.at(path)))
        self.trials = {trial_id: new_trial(trial_id) for trial_id in ids}
        plans = make_plan(self.experiment, {}, Choices()).trials
        self.called = []
        controller = SimpleNamespace(callbacks=[callback], replace_callbacks=self.called.extend)
        past = EarlierResults(self.experiment, plans, Containment())
        self.states = CallbackStates(controller, self.experiment, past, lambda: True)
        callback.setup()

    def go_on(self, with_states=True):
        self.states.restore(self.trials, with_states)
        return self

    def tell(self, hook, trial_id="a", **info):
        trial = self.trials[trial_id]
        trial.status = {"start": "RUNNING", "complete": "TERMINATED"}.get(hook, trial.status)
        getattr(self.called[0], f"on_trial_{hook}")(
            iteration=0, trials=[*self.trials.values()], trial=trial, **info
        )

    def report(self, *steps, trial_id="a", factor=10):
        for step in steps:
            self.tell("result", trial_id, result={"training_iteration": step, "value": factor * step})

    def commit(self):
        """Journal the callbacks' snapshot, in place of the facts."""
        journal = JournalWriter(self.experiment.record, 0, lambda: True)
        if data := self.states.snapshot():
            journal.add_snapshot(CallbacksSaved, data)
        journal.commit()
        journal.close()
