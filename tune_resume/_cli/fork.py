"""`tune-resume fork` calls `fork` and then shows the new experiment's status."""

import click

from tune_resume import forking
from tune_resume._cli.common import json_option, launch_option, reading, reported
from tune_resume._cli.options import checkpoint_options
from tune_resume._cli.reports.overview import overview
from tune_resume._cli.reports.progress import Progress
from tune_resume._cli.screen import Screen, print_json
from tune_resume._cli.status import show_overview
from tune_resume._record.folder import Folder


@click.command()
@click.argument("path")
@click.argument("to")
@launch_option
@checkpoint_options
@json_option
def fork(
    path: str,
    launch: int | None,
    to: str,
    trial: str | None,
    checkpoint: str | int | None,
    metric: str | None,
    mode: str | None,
    as_json: bool,
) -> None:
    """Copy one trial, up to one checkpoint, into a new experiment.

    TO is a new or empty folder, or a URI. The original is only read, and may be running.
    """
    with reported(as_json), reading(path):
        chosen = "latest" if checkpoint is None else checkpoint
        forking.fork(path, to, launch=launch, trial=trial, checkpoint=chosen, metric=metric, mode=mode)
        seen = overview(Progress.read(Folder.at(to)), metric)
    print_json(seen) if as_json else show_overview(Screen(), seen)
