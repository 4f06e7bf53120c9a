"""What stands in the way of a resume. `safe_restore` acts on this list, and `doctor` prints it."""

import contextlib
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from tune_resume._code.edits import changed_files, changed_files_text, lacking_files
from tune_resume._code.packages import changed_packages, check_compatible
from tune_resume._code.source import Source
from tune_resume._plan.experiment import Experiment
from tune_resume._plan.needs import Need
from tune_resume._record.artifacts import read_index
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume.errors import DamagedRecord, IncompatibleRecord, MissingRegistration, ResumeError

_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*==[\w.!+-]+")
_ERRORS = {"packages": IncompatibleRecord, "record": DamagedRecord, "names": MissingRegistration}
# The other arguments are settings that a resume can do without, or that `safe_restore` does not take.
_PASSABLE = ("trainable", "param_space", "stop", "callbacks", "config", "resources")


@dataclass(frozen=True)
class Problem:
    """One thing that bears on a resume. The fields are those of a finding in `doctor --json`."""

    level: Literal["problem", "warning", "unverified"]  # only a "problem" refuses the resume
    topic: str
    text: str
    items: tuple[str, ...] = ()
    command: str | None = None


def problems_of(
    experiment: Experiment, supplied: Collection[str] = (), runs_recorded_code: bool = True
) -> Iterator[Problem]:
    """Yield what the record and this machine tell. `supplied` names the arguments that the caller brings."""
    if last := experiment.latest:
        if last.loop:  # its script brings the code and all the arguments
            supplied, runs_recorded_code = (*last.parts, *last.unrecorded), False
        blobs, sources = experiment.record.blobs, last.sources if runs_recorded_code else []
        yield from (Problem("problem", "record", fault) for fault in _damage(last, blobs, supplied, sources))
        yield from _unrecorded_arguments(last, supplied)
        yield from _packages(last)
        yield from _project(last, blobs) if runs_recorded_code else ()
    yield from (Problem("warning", "state", note) for note in experiment.notes)


def missing_name(experiment: Experiment, need: Need, refusal: str) -> Problem:
    """Return the problem of a name that is not registered, which is excused if only the workers had it."""
    has_run = any(trial.rows for trial in experiment.trials.values())
    if has_run and experiment.latest and str(need) in experiment.latest.unresolved:
        text = f"The {need.category} {need.name!r} was registered only on the workers. It must be again."
        return Problem("warning", "names", text)
    return Problem("problem", "names", refusal)


def refuse_over(problems: Iterable[Problem]) -> None:
    """Raise one error with every problem that refuses a resume, of the class of the most basic one."""
    if found := [problem for problem in problems if problem.level == "problem"]:
        errors = (error for topic, error in _ERRORS.items() if any(p.topic == topic for p in found))
        raise next(errors, ResumeError)(*(problem.text for problem in found))


def how_to_supply(name: str) -> str:
    """Return the next step for an argument that could not be recorded."""
    if name in _PASSABLE:
        return f"Pass it again to resume: safe_restore(path, {name}=...)."
    if name == "scheduler":
        return "A resume runs without it, unless resume_or_start() supplies a new one."
    return "A resume needs resume_or_start() to supply it again."


def run_it_again(experiment: Experiment) -> str:
    """Return the next step for a hand-written loop."""
    if experiment.record.latest.kind == "fork":  # the recorded script has the original's path
        call = f"resume_or_build(config, {str(experiment.folder)!r})"
        return f"It is a hand-written loop, which goes on with {call}."
    return f"It is a hand-written loop, which goes on when its script is run again: {experiment.loop}"


def unset_variables(needed: Iterable[str], present: Collection[str]) -> Iterator[Problem]:
    """Yield a warning if environment variables whose values are not in the record are unset."""
    if names := [name for name in needed if name not in present]:
        text = (
            f"These environment variables were set at the launch and are unset now: {', '.join(names)}. "
            "Their values are not in the record, so set them again if the trials need them."
        )
        yield Problem("warning", "environment", text)


def _damage(last: Attempt, blobs: Blobs, supplied: Collection[str], sources: list[str]) -> list[str]:
    faults: list[str] = []

    @contextlib.contextmanager
    def noted() -> Iterator[None]:
        try:
            yield
        except ResumeError as error:
            faults.extend(error.problems)

    for name in (name for name in last.parts if name not in supplied):
        with noted():
            blobs.get(last.parts[name], name)
    for digest in sources:
        with noted():
            list(Source.read(digest, blobs).contents(blobs))
    stored = blobs.folder.sizes() if last.artifacts else {}
    for digest in last.artifacts:
        with noted():
            for name, (size, file) in read_index(digest, blobs).items():
                if stored.get(file) != size:
                    raise blobs.damage(file, f"the artifact {name!r}", missing=file not in stored)
    return faults


def _unrecorded_arguments(last: Attempt, supplied: Collection[str]) -> Iterator[Problem]:
    for name, why in last.unrecorded.items():
        if name == "scheduler" and name not in supplied:
            text = f"The scheduler was not recorded ({why}), so trials run without one."
            yield Problem("warning", "arguments", text)
        elif name not in supplied:
            text = f"{name} was not recorded, because {why}. {how_to_supply(name)}"
            yield Problem("problem", "arguments", text)


def _packages(last: Attempt) -> Iterator[Problem]:
    try:
        check_compatible(last)
    except ResumeError as error:
        yield from (Problem("problem", "packages", problem) for problem in error.problems)
    if changed := changed_packages(last):
        items = tuple(f"{name} {old} -> {new or 'not installed'}" for name, (old, new) in changed.items())
        # The line gets pasted into a shell, so a record must not be able to put options or URLs in it.
        pins = list(filter(_REQUIREMENT.fullmatch, (f"{name}=={old}" for name, (old, _) in changed.items())))
        command = shlex.join(["pip", "install", *pins]) if pins else None
        text = "These packages have changed, which may change the results."
        yield Problem("warning", "packages", text, items, command)


def _project(last: Attempt, blobs: Blobs) -> Iterator[Problem]:
    with contextlib.suppress(ResumeError):  # reported as damage
        if changed := changed_files(last, blobs):
            yield Problem("warning", "source", changed_files_text(changed), tuple(map(str, changed)))
        if lacking := lacking_files(last, blobs):
            text = "These files were not recorded, and are not in their place on this machine."
            yield Problem("warning", "files", text, tuple(lacking))
