"""`tune-resume status` shows the trials and attempts of an experiment, or a line for each of many."""

import contextlib
import time
from dataclasses import dataclass

import click

from tune_resume._cli.common import PROBLEM, all_option, json_option, launch_option, reading, reported
from tune_resume._cli.reports.checkpoint_list import list_checkpoints
from tune_resume._cli.reports.overview import Overview
from tune_resume._cli.views.checkpoints import show_checkpoints
from tune_resume._cli.views.experiment import show_experiment
from tune_resume._cli.views.experiments import is_unfinished, read_experiments, show_experiments
from tune_resume._experiment.locate import find_experiment, is_experiment
from tune_resume._experiment.progress import Progress
from tune_resume._record.folder import Folder

_WATCH_EVERY_S = 2.0


@dataclass(frozen=True)
class _Shown:
    """What decides how the command ends."""

    is_fine: bool = True
    is_over: bool = False  # so that there is nothing more to watch


@click.command()
@click.argument("path", default="~/ray_results")
@launch_option
@click.option("--metric", metavar="KEY", help="The metric to show, such as env_runners/episode_return_mean.")
@click.option("--trial", metavar="ID", help="List this trial's checkpoints, or those of the 'best'.")
@click.option("--unfinished", is_flag=True, help="Leave out what has finished or failed.")
@click.option("--watch", is_flag=True, help="Show it every two seconds, until the experiment ends or Ctrl-C.")
@all_option
@json_option
def status(
    path: str,
    launch: int | None,
    metric: str | None,
    trial: str | None,
    unfinished: bool,
    watch: bool,
    show_all: bool,
    as_json: bool,
) -> None:
    """Show whether it runs, its trials and its attempts.

    On a folder of experiments, show one line for each. PATH is ~/ray_results by default.
    """

    def show() -> _Shown:
        folder = Folder.at(path)
        if trial is None and not is_experiment(folder) and (outcomes := read_experiments(folder, metric)):
            if unfinished:
                outcomes = {name: outcome for name, outcome in outcomes.items() if is_unfinished(outcome)}
            show_experiments(folder, outcomes, as_json)
            return _Shown(all(isinstance(item, Overview) and item.is_fine for item in outcomes.values()))

        progress = Progress.read(find_experiment(path), launch, verify=trial is not None)
        is_over = progress.state in ("finished", "failed")
        if trial is not None:
            show_checkpoints(list_checkpoints(progress, trial, metric), as_json)
            return _Shown(is_over=is_over)
        overview = show_experiment(
            progress, metric, show_all=show_all, only_unfinished=unfinished, as_json=as_json
        )
        return _Shown(overview.is_fine, is_over)

    shown = _Shown()
    with reported(as_json), contextlib.suppress(*[KeyboardInterrupt] if watch else []):
        while True:
            if watch and not as_json:
                click.clear()
            with reading(path):
                shown = show()
            if shown.is_over or not watch:
                break
            click.echo("" if as_json else "\n", nl=False)  # which also flushes a pipe
            time.sleep(_WATCH_EVERY_S)
    if not shown.is_fine:
        raise SystemExit(PROBLEM)
