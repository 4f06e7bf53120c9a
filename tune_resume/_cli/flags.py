"""The options of a resume that need no look at the experiment. `run` has them too, and must start quickly."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

_Command = Callable[..., None]

code_option = click.option(
    "--code",
    type=click.Choice(["recorded", "current"]),
    default="recorded",
    help="Resume with the recorded source (the default), or with the project as it is now.",
)


def errored_options(command: _Command) -> _Command:
    """Add the flags that say what becomes of failed trials."""

    @click.option(
        "--resume-errored", is_flag=True, help="Go on with failed trials from their last checkpoint."
    )
    @click.option("--restart-errored", is_flag=True, help="Start failed trials again from the beginning.")
    @functools.wraps(command)
    def run(**options: Any) -> None:
        if options["resume_errored"] and options["restart_errored"]:
            raise click.UsageError(
                "--resume-errored and --restart-errored exclude each other. Give one of them."
            )
        command(**options)

    return run


def allowed_options(command: _Command) -> _Command:
    """Add the options that let a resume run with other packages than the recorded ones."""
    missing = "A missing package or named actor that the trials do not need after all. Repeatable."
    other_ray = "Resume under another minor release of Ray, if everything loads."
    for option in (
        click.option("--allow-missing", multiple=True, metavar="NAME", callback=_parse_names, help=missing),
        click.option("--allow-other-ray", is_flag=True, help=other_ray),
    ):
        command = option(command)
    return command


def _parse_names(context: object, _: object, given: Sequence[str]) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;]+", " ".join(given)))
