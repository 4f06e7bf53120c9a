"""Named actors and placement groups: a launch names them, and a resume refuses to run without them."""

from collections.abc import Collection

from tune_resume._common.containment import contained, obstacle
from tune_resume._common.named import Named, described, how_to_make
from tune_resume._ray import contract, named
from tune_resume._worker.registrations import Registrations
from tune_resume.errors import ResumeError


def named_at_launch(registrations: Registrations) -> list[Named]:
    """Return the named actors and placement groups that a resume has to be given, and warn of them."""
    found = []
    with contained("A named actor that a resume will lack goes unnoticed"):
        contract.require("named actors")
        found = named.made_by_this_job(except_for=registrations.returned_by_setups())
    if found:
        obstacle(f"A resume needs {described(found)}, which cannot be recorded. {how_to_make()}")
    return found


def still_needed(recorded: list[Named], allowed_missing: Collection[str], will_run: bool) -> list[Named]:
    """Return those of the `recorded` that a resume needs. Raises `ResumeError` if its trials lack any."""
    needed = [thing for thing in recorded if thing["name"] not in allowed_missing]
    missing = [thing for thing in needed if will_run and not named.exists(thing)]
    if missing:
        raise ResumeError(f"The launch had {described(missing)}, which this job lacks. {how_to_make()}")
    return needed
