"""Tune keeps each metric's extremes and averages. Some rows carry them, so that a resume starts there."""

from tune_resume._common.containment import ignored
from tune_resume._common.progress import counted
from tune_resume._experiment.trial import TrialState
from tune_resume._ray.protocols import Trial
from tune_resume._results import encoding as results

DUMP_EVERY = 100


def dump_metric_analysis(trial: Trial) -> str:
    """Return what Tune has made of a trial's results so far, as text for the journal. A loop has nothing."""
    figures = trial.run_metadata.metric_analysis, trial.run_metadata.metric_n_steps
    return results.packed(figures) if any(figures) else ""


def replay_results(trial: Trial, known: TrialState) -> None:
    """Make Tune's figures and its last result those of a trial's history."""
    metadata, history = trial.run_metadata, known.history
    metadata.metric_analysis, metadata.metric_n_steps, start = {}, {}, 0
    for at in (at for at in reversed(range(len(history) - 1)) if history[at].tally):
        with ignored():  # more rows tell the same
            metadata.metric_analysis, metadata.metric_n_steps = results.unpacked(history[at].tally)
            start = at + 1
            break
    for row in counted(f"Showing Tune the results of trial {trial}", history[start:]):
        trial.update_last_result(results.reported(row))
