"""A callback with state, and a rule for resizing trials."""

from ray import tune


class Tally(tune.Callback):
    """Its `setup` wipes its state, and it adds a metric to each result."""

    def setup(self, **info):
        self.events = {}

    def note(self, trial, event):
        self.events.setdefault(trial, []).append(event)

    def on_trial_start(self, trial, **info):
        self.note(trial, "start")

    def on_trial_result(self, trial, result, **info):
        self.note(trial, result["value"])
        result["heard"] = len(self.events[trial])

    def on_checkpoint(self, trial, **info):
        self.note(trial, "checkpoint")

    def on_trial_complete(self, trial, **info):
        self.note(trial, "end")

    def get_state(self):
        return {"events": self.events}

    def set_state(self, state):
        self.events = state["events"]


def two_cpus_once(controller, trial, result, scheduler):
    """Asks only at step 2, so an allocation that is lost stays lost."""
    return tune.PlacementGroupFactory([{"CPU": 2}]) if result["step"] == 2 else None
