"""The options that most commands share, and the way in which an error becomes a message and an exit code."""

import contextlib
from collections.abc import Iterator

import click

from tune_resume._cli.screen import Screen, print_json
from tune_resume._common.garbage import collected_rarely
from tune_resume._common.wording import for_the_command
from tune_resume._record.attempt import Attempt
from tune_resume._record.folder import malformed_as_damage, storage_errors, without_credentials
from tune_resume._record.record import Record
from tune_resume.errors import ExperimentNotFound, ResumeError

# The exit codes.
PROBLEM = 1
WRONG_USAGE = 2

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
launch_option = click.option(
    "--launch",
    type=click.IntRange(1),
    metavar="N",
    is_eager=True,  # --config and --stop are read against it
    help="Which launch, in a folder that was launched into again. Default: the one that ran last.",
)
all_option = click.option("--all", "show_all", is_flag=True, help="List everything, even in a large sweep.")


def attempt_numbered(record: Record, number: int | None, option: str) -> Attempt:
    """Return the attempt that an option names, or the newest attempt if the option was not given."""
    if number is None:
        return record.latest
    attempts = {attempt.number: attempt for attempt in record.attempts}
    if number not in attempts:
        message = f"there is no attempt {number}. The record has {', '.join(map(str, attempts))}."
        raise click.BadParameter(message, param_hint=option)
    return attempts[number]


@contextlib.contextmanager
def reported(as_json: bool = False) -> Iterator[None]:
    """Print a `ResumeError` from the block without a traceback, and exit with its code.

    Messages name the command's flags, except in JSON, which programs read.
    """
    try:
        with contextlib.nullcontext() if as_json else for_the_command():
            yield
    except ResumeError as error:
        if as_json:
            print_json(error_fields(error))
        Screen(stderr=True).say(str(error), label="Error")
        raise SystemExit(WRONG_USAGE if isinstance(error, ExperimentNotFound) else PROBLEM) from None


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Raise whatever is wrong with the experiment's files as a `ResumeError`."""
    shown = without_credentials(path)
    with collected_rarely(), storage_errors(shown), malformed_as_damage(shown):
        yield


def error_fields(error: ResumeError) -> dict[str, object]:
    """Return an error as `--json` prints it."""
    return {"error": type(error).__name__, "problems": error.problems}
