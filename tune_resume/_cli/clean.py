"""`tune-resume clean` deletes what repairs have set aside and the pieces that no checkpoint needs."""

import click
from rich import filesize

from tune_resume._cli.common import reading, reported
from tune_resume._cli.reports.leftovers import leftovers_of
from tune_resume._cli.reports.progress import Progress
from tune_resume._cli.screen import Screen, short_path
from tune_resume._experiment.locate import find_experiment


@click.command()
@click.argument("path")
@click.option("--yes", "-y", is_flag=True, help="Delete without asking.")
def clean(path: str, yes: bool) -> None:
    """Delete what is set aside or unused, after listing it and asking."""
    with reported(), reading(path):
        progress, screen = Progress.read(find_experiment(path), verify=False), Screen()
        experiment = progress.journaled
        leftovers, shown = leftovers_of(experiment, bool(progress.driver)), short_path(str(experiment.folder))
        if progress.driver and experiment.latest:  # it may be adding to its own
            own = experiment.record.replaced.root
            leftovers = [one for one in leftovers if experiment.folder.path(one.path) != own]
        if not leftovers:
            screen.say(f"{shown} has nothing to delete.")
            return
        total = filesize.decimal(sum(one.bytes for one in leftovers))
        screen.say(f"{shown} has {total} set aside", "bold")
        screen.table(("size", "folder"), [(filesize.decimal(one.bytes), one.path) for one in leftovers], 0)
        screen.say("No resume needs these. They hold what trials went back from, or what no checkpoint uses.")
        if not yes:
            click.confirm("Delete them for good?", abort=True)
        for leftover in leftovers:
            leftover.delete(experiment.folder)
        screen.say(f"Deleted {total}.")
