"""Turn what goes wrong into a message and an exit code."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

import click

from tune_resume._cli.screen import Screen, print_json, with_flags
from tune_resume._record.folder import without_credentials
from tune_resume.errors import DamagedRecord, ExperimentNotFound, ResumeError

PROBLEM, WRONG_USAGE = 1, 2
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
all_option = click.option("--all", "show_all", is_flag=True, help="List everything, even in a large sweep.")


@contextlib.contextmanager
def reported(as_json: bool = False) -> Iterator[None]:
    try:
        yield
    except ResumeError as error:
        if as_json:
            print_json(error_fields(error))
        Screen(stderr=True).say(with_flags(str(error)), label="Error")
        raise SystemExit(WRONG_USAGE if isinstance(error, ExperimentNotFound) else PROBLEM) from None


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """An experiment's files may be a stranger's, and can hold any JSON at any depth."""
    shown = without_credentials(path)
    gc.disable()  # a journal becomes millions of objects without cycles, and collections double the time
    try:
        yield
    except BrokenPipeError:  # click ends quietly
        raise
    except OSError as error:
        raise ResumeError(
            f"Cannot work on {shown}: {error}. Check the path and your access to it."
        ) from error
    except _MALFORMED as error:
        raise DamagedRecord(
            f"{shown} holds something that neither Tune nor tune_resume writes ({error!r:.200}). "
            "Copy the experiment from a backup."
        ) from error
    finally:
        gc.enable()


def error_fields(error: ResumeError) -> dict[str, object]:
    return {"error": type(error).__name__, "problems": error.problems}
