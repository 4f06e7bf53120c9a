"""`tune-resume requirements` prints the packages of an attempt as a file for pip or uv."""

import click

from tune_resume._cli.common import attempt_numbered, launch_option, reading, reported
from tune_resume._cli.screen import Screen
from tune_resume._environment.requirements import requirements_of
from tune_resume._experiment.locate import find_record


@click.command()
@click.argument("path")
@launch_option
@click.option("--from", "number", type=int, metavar="ATTEMPT", help="Whose packages. Default: the newest's.")
def requirements(path: str, launch: int | None, number: int | None) -> None:
    """Print the packages that it ran with, for pip or uv to install."""
    with reported(), reading(path):
        attempt = attempt_numbered(find_record(path, launch), number, "--from")
        lines = list(requirements_of(attempt))
    click.echo("\n".join(lines))

    # Warn here, because users seldom read the file before they install it.
    screen = Screen(stderr=True)
    for line in lines:
        if " @ " in line:
            screen.say(f"{line} is not from a package index. Install it only if you trust that address.")
