"""Tune keeps each metric's extremes and averages. Some rows carry them, so that a resume starts there."""

from tune_resume._common.containment import ignored
from tune_resume._common.progress import counted
from tune_resume._experiment.trial import TrialState
from tune_resume._ray.protocols import Trial
from tune_resume._results.encoding import packed, reported, unpacked

DUMP_EVERY = 100


def dump_metric_analysis(trial: Trial) -> str:
    """Serialize Tune's running minimum, maximum and mean of each metric. A hand-written loop has none.

    Every 100th row stores them, so that a resume replays at most 100 results.
    """
    figures = trial.run_metadata.metric_analysis, trial.run_metadata.metric_n_steps
    return packed(figures) if any(figures) else ""


def replay_results(trial: Trial, known: TrialState) -> None:
    """Make Tune's metric analysis and last result those of a trial's history."""
    metadata = trial.run_metadata
    metadata.metric_analysis = {}
    metadata.metric_n_steps = {}

    history = known.history
    start = 0
    for index in reversed(range(len(history) - 1)):
        if dump := history[index].tally:
            with ignored():  # an earlier dump and more rows give the same
                metadata.metric_analysis, metadata.metric_n_steps = unpacked(dump)
                start = index + 1
                break

    for row in counted(f"Showing Tune the results of trial {trial}", history[start:]):
        trial.update_last_result(reported(row))
