"""`tune-resume clean` deletes what repairs have set aside and the pieces that no checkpoint needs."""

import click
from rich import filesize

from tune_resume._cli.common import reading, reported
from tune_resume._cli.reports.leftovers import leftovers_of
from tune_resume._cli.screen import Screen, short_path
from tune_resume._experiment.locate import find_experiment
from tune_resume._experiment.progress import Progress


@click.command()
@click.argument("path")
@click.option("--yes", "-y", is_flag=True, help="Delete without asking.")
def clean(path: str, yes: bool) -> None:
    """Delete what is set aside or unused, after listing it and asking."""
    with reported(), reading(path):
        progress = Progress.read(find_experiment(path), verify=False)
        experiment = progress.journaled
        leftovers = leftovers_of(experiment, is_running=bool(progress.driver))
        if progress.driver and experiment.latest:  # the driver may still be adding to its attempt's folder
            in_use = experiment.record.replaced.root
            leftovers = [item for item in leftovers if experiment.folder.path(item.path) != in_use]

        screen = Screen()
        shown = short_path(str(experiment.folder))
        if not leftovers:
            screen.say(f"{shown} has nothing to delete.")
            return
        total = filesize.decimal(sum(item.bytes for item in leftovers))
        screen.say(f"{shown} has {total} set aside", "bold")
        screen.table(("size", "folder"), [(filesize.decimal(item.bytes), item.path) for item in leftovers], 0)
        screen.say("No resume needs these. They hold what trials went back from, or what no checkpoint uses.")

        if not yes:
            click.confirm("Delete them for good?", abort=True)
        for leftover in leftovers:
            leftover.delete(experiment.folder)
        screen.say(f"Deleted {total}.")
