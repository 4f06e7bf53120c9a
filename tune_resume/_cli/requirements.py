"""`tune-resume requirements` prints the packages of an attempt as a file for pip or uv."""

import click

from tune_resume._cli.common import launch_option, reading, reported
from tune_resume._cli.options import attempt_numbered
from tune_resume._cli.screen import Screen
from tune_resume._experiment.locate import find_record


@click.command()
@click.argument("path")
@launch_option
@click.option("--from", "number", type=int, metavar="ATTEMPT", help="Whose packages. Default: the newest's.")
def requirements(path: str, launch: int | None, number: int | None) -> None:
    """Print the packages that it ran with, for pip or uv to install."""
    from tune_resume._environment.requirements import requirements_of  # here, so that `status` starts sooner

    with reported(), reading(path):
        record = find_record(path, launch)
        attempt = record.latest if number is None else attempt_numbered(record, number, "--from")
        lines = list(requirements_of(attempt))
    click.echo("\n".join(lines))
    # The file is seldom read before it is installed.
    screen = Screen(stderr=True)
    for line in (line for line in lines if " @ " in line):
        screen.say(f"{line} is not from a package index. Install it only if you trust that address.")
