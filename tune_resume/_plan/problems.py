"""Finds what stands in the way of a resume. `safe_restore` acts on that, and `doctor` prints it."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from tune_resume._code.edits import changed_files, changed_files_text, lacking_files
from tune_resume._code.usage import usage_of
from tune_resume._code.withheld_modules import is_lacking, withheld_modules
from tune_resume._common.wording import how_to_supply, listed, option, quoted
from tune_resume._environment.packages import (
    canonical,
    changed_packages,
    other_python,
    other_ray,
    refusal_of_ray,
    ways_left,
)
from tune_resume._environment.requirements import pin_of
from tune_resume._experiment.experiment import Experiment
from tune_resume._plan.needs import Need
from tune_resume._record.artifacts import read_index
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.source import Source
from tune_resume.errors import DamagedRecord, IncompatibleRecord, MissingRegistration, ResumeError

# The class of the error for each topic, the most serious first.
_ERRORS = {
    "packages": IncompatibleRecord,
    "record": DamagedRecord,
    "names": MissingRegistration,
    "imports": MissingRegistration,
}


@dataclass(frozen=True)
class Problem:
    """One thing that bears on a resume. The fields are those of a finding in `doctor --json`."""

    level: Literal["problem", "warning", "unverified"]  # only a "problem" refuses the resume
    topic: str
    text: str
    items: tuple[str, ...] = ()
    command: str | None = None

    def as_warning(self) -> str:
        """Return the text that a resume logs."""
        return listed(self.text, self.items, 15)


class _ChangedPackages(Problem):
    """The packages whose versions are not the recorded ones, each with the recorded and the installed one."""

    def __init__(self, versions: Mapping[str, tuple[str, str]], command: str | None) -> None:
        items = tuple(f"{name} {old} -> {new}" for name, (old, new) in versions.items())
        text = "These packages have changed, which may change the results."
        super().__init__("warning", "packages", text, items, command)
        self._versions = versions

    def as_warning(self) -> str:
        rows = [("package", ("recorded", "installed")), *self._versions.items()]
        table = [f"{name:<24} {old:<14} {new}" for name, (old, new) in rows]
        return listed(f"{self.text.removesuffix('.')}:", table, len(table))


@dataclass(frozen=True)
class Allowed:
    """The differences from the recorded packages that the user accepts."""

    other_ray: bool = False
    missing: Collection[str] = ()  # packages, or the modules that they provide


NOTHING_ALLOWED = Allowed()


def problems_of(
    experiment: Experiment,
    supplied: Collection[str] = (),
    runs_recorded_code: bool = True,
    allowed: Allowed = NOTHING_ALLOWED,
) -> Iterator[Problem]:
    """Yield the problems that the record and this machine show. `supplied` names the caller's arguments."""
    if last := experiment.latest:
        if last.loop:  # its script supplies the code and all the arguments
            supplied = (*last.parts, *last.unrecorded)
            runs_recorded_code = False
        blobs = experiment.record.blobs
        for fault in _damage(last, blobs, supplied, runs_recorded_code):
            yield Problem("problem", "record", fault)
        yield from _unrecorded_arguments(last, supplied)
        yield from _releases(experiment, allowed)
        yield from _packages(experiment, supplied, runs_recorded_code, allowed)
        if runs_recorded_code:
            yield from _project(last, blobs)
            yield from _withheld_modules(last, blobs)
    for note in experiment.notes:
        yield Problem("warning", "state", note)


def replaced_parts(last: Attempt, supplied: Collection[str]) -> set[str]:
    """Return the recorded arguments that a resume does not load, given those that the caller supplies."""
    replaced = set(supplied)
    if "callbacks" in supplied or "callbacks" in last.parts:
        replaced.add("tuner")  # the Tuner's file adds only its callbacks to the other parts
    return replaced


def missing_name(experiment: Experiment, need: Need, refusal: str) -> Problem:
    """Return the problem of a name that is not registered, which is excused if only the workers had it."""
    has_run = any(trial.rows for trial in experiment.trials.values())
    if has_run and experiment.latest and str(need) in experiment.latest.unresolved:
        text = f"The {need.category} {need.name!r} was registered only on the workers. It must be again."
        return Problem("warning", "names", text)
    return Problem("problem", "names", refusal)


def refuse_over(problems: Iterable[Problem]) -> None:
    """Raise one error with every problem that refuses a resume, of the class of the most serious one."""
    if found := [problem for problem in problems if problem.level == "problem"]:
        topics = {problem.topic for problem in found}
        error = next((_ERRORS[topic] for topic in _ERRORS if topic in topics), ResumeError)
        raise error(*(problem.text for problem in found))


def warnings_among(problems: Iterable[Problem]) -> list[str]:
    """Return the problems as text for the user, unless one of them refuses the resume."""
    problems = list(problems)
    refuse_over(problems)
    return [problem.as_warning() for problem in problems]


def run_it_again(experiment: Experiment) -> str:
    """Return the next step for a hand-written loop."""
    if experiment.record.latest.kind == "fork":  # the recorded script has the original's path
        call = f"resume_or_build(config, {experiment.folder.as_arguments})"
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


def _damage(last: Attempt, blobs: Blobs, supplied: Collection[str], runs_recorded_code: bool) -> list[str]:
    """Return a message for each blob that the resume needs, and that is missing or damaged."""
    faults: list[str] = []

    @contextlib.contextmanager
    def noted() -> Iterator[None]:
        try:
            yield
        except ResumeError as error:
            faults.extend(error.problems)

    for name, digest in last.parts.items():
        if name not in supplied:
            with noted():
                blobs.get(digest, name)

    if runs_recorded_code:
        for digest in last.sources:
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
        if name in supplied:
            continue
        if name == "scheduler":
            text = f"The scheduler was not recorded ({why}), so trials run without one."
            yield Problem("warning", "arguments", text)
        else:
            text = f"{name} was not recorded, because {why}. {how_to_supply(name)}"
            yield Problem("problem", "arguments", text)


def _releases(experiment: Experiment, allowed: Allowed) -> Iterator[Problem]:
    last = experiment.record.latest
    others = f" {ways_left(experiment.folder)}" if last.run.rllib else ""
    if text := other_python(last):
        yield Problem("problem", "packages", text + others)
    if not (versions := other_ray(last)):
        return
    if allowed.other_ray or last.loop:
        trial = "tries each checkpoint for one step"
        if last.loop:
            trial = "compares the restored policies with the checkpoint's samples"
        text = (
            f"The experiment was recorded under Ray {versions[0]}, and this is Ray {versions[1]}. Before it "
            f"changes anything, a resume loads the record, and {trial}."
        )
        yield Problem("unverified", "ray", text)
    else:
        text = refusal_of_ray(*versions)
        text += f" To go on under this one if everything loads, pass {option('allow_other_ray', True)}."
        yield Problem("problem", "packages", text + others)


def _packages(
    experiment: Experiment, supplied: Collection[str], runs_recorded_code: bool, allowed: Allowed
) -> Iterator[Problem]:
    """Yield the packages that the code uses, and that are missing or have another version."""
    last = experiment.record.latest
    if not (changed := changed_packages(last)):
        return
    replaced = set() if last.loop else replaced_parts(last, supplied)
    if runs_recorded_code:  # which has the same trainable
        replaced.discard("trainable")
    usage = usage_of(last, experiment.record.blobs, sorted(last.parts.keys() - replaced), runs_recorded_code)

    excused = set(map(canonical, allowed.missing))
    absent = {name for name, (_, new) in changed.items() if new is None}
    missing = {} if last.loop else usage.missing(absent, excused)  # a loop's script imports what it needs
    if missing:
        command = f"tune-resume requirements {quoted(str(experiment.folder))}"
        lines = [f"{name} {last.software.packages[name]}, for {where}" for name, where in missing.items()]
        text = (
            f"{listed('The code needs these packages, which are not installed:', lines)}\n"
            f"To get a file that installs the recorded packages: {command}\n"
            f"If the trials do not need one after all, name it with {option('allow_missing')}."
        )
        yield Problem("problem", "imports", text)

    used = usage.packages() - missing.keys()
    versions = {name: (old, new or "not installed") for name, (old, new) in changed.items() if name in used}
    if versions:
        pins = [quoted(pin) for name in versions if (pin := pin_of(name, last))]
        yield _ChangedPackages(versions, "pip install " + " ".join(pins) if pins else None)


def _withheld_modules(last: Attempt, blobs: Blobs) -> Iterator[Problem]:
    with contextlib.suppress(ResumeError):  # reported as damage
        files = withheld_modules(Source.read(digest, blobs) for digest in last.sources)
        if all(file.exists() for file in files):
            return
        usage = usage_of(last, blobs, last.parts, runs_recorded_code=True)
        for file in files:
            if is_lacking(file, usage.needed, usage.code):
                text = (
                    f"The code imports {file}, which is not recorded because it holds a key. "
                    "Put it back, or resume where it can be imported."
                )
                yield Problem("problem", "imports", text)


def _project(last: Attempt, blobs: Blobs) -> Iterator[Problem]:
    with contextlib.suppress(ResumeError):  # reported as damage
        if changed := changed_files(last, blobs):
            yield Problem("warning", "source", changed_files_text(changed), tuple(map(str, changed)))
        if lacking := lacking_files(last, blobs):
            text = "These files were not recorded, and are not in their place on this machine."
            yield Problem("warning", "files", text, tuple(lacking))
