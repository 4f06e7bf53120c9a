"""This module counts the steps since each trial's last checkpoint, to say what a signal has cost."""

from tune_resume._common.wording import in_short
from tune_resume._ray.protocols import Trial
from tune_resume._run.signals.handlers import StopRequest


class UnsavedWork:
    """The trials that have begun a step since they last saved, among those from which a save is expected."""

    def __init__(self) -> None:
        self._finished_steps: dict[Trial, int] = {}

    def __contains__(self, trial: Trial) -> bool:
        return trial in self._finished_steps

    def begin_step(self, trial: Trial) -> None:
        self._finished_steps.setdefault(trial, 0)

    def finish_step(self, trial: Trial) -> None:
        if trial in self._finished_steps:
            self._finished_steps[trial] += 1

    def forget(self, trial: Trial) -> None:
        self._finished_steps.pop(trial, None)

    def give_up(self, stop: StopRequest) -> str | None:
        """Forget all trials, and return a note on the saves that a signal has asked for in vain, if any."""
        work = dict(self._finished_steps)
        self._finished_steps = {}
        lost = in_short(
            f"{trial} ({_in_words(steps)})" for trial, steps in work.items() if steps or stop.is_overdue
        )
        if not lost or not stop.signal_name:
            return None

        when = "after"
        option = ""
        if stop.is_overdue:  # as it also is when Ray has died, and can no longer tell us that trials have
            when = f"within {stop.grace_period_s:g} s of"
            option = f" If the job gets more notice than that, raise save_within_s for {stop.signal_name}."
        note = f"Not saved {when} {stop.signal_name}, and so to be run again: {lost}.{option}"
        if stop.signal_name == "SIGINT":  # which Ray's processes block
            return note
        return (
            f"{note} If the signal reaches Ray's own processes too, no wait helps: "
            "send it to the driver alone, or save more often."
        )


def _in_words(steps: int) -> str:
    if steps > 1:
        return f"{steps} finished steps"
    return "1 finished step" if steps else "the step in flight"
