"""`tune-resume fork` calls `fork` and then shows the new experiment's status."""

from typing import Any

import click

from tune_resume import forking
from tune_resume._cli.common import json_option, launch_option, reading, reported
from tune_resume._cli.options import checkpoint_options
from tune_resume._cli.views.experiment import show_experiment
from tune_resume._experiment.progress import Progress
from tune_resume._record.folder import Folder


@click.command()
@click.argument("path")
@click.argument("to")
@launch_option
@checkpoint_options
@json_option
def fork(path: str, to: str, checkpoint: str | int | None, as_json: bool, **choice: Any) -> None:
    """Copy one trial, up to one checkpoint, into a new experiment.

    TO is a new or empty folder, or a URI. The original is only read, and may be running.
    """
    with reported(as_json), reading(path):
        chosen = "latest" if checkpoint is None else checkpoint
        forking.fork(path, to, checkpoint=chosen, **choice)
        show_experiment(Progress.read(Folder.at(to)), choice["metric"], as_json=as_json)
