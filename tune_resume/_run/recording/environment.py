"""This module records a launch's environment variables and its workers' folder, and brings them back."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from tune_resume._code.usage import variables_of_trials
from tune_resume._common.containment import obstacle
from tune_resume._environment import variables
from tune_resume._environment.withholding import secrets_of
from tune_resume._plan.problems import Problem, unset_variables
from tune_resume._ray import job
from tune_resume._record.attempt import Attempt, Environment
from tune_resume._record.blobs import Blobs
from tune_resume._secrets.recognition import is_path, is_secret_name

logger = logging.getLogger(__name__)

_Value = TypeVar("_Value")


def with_environment(attempt: Attempt, blobs: Blobs) -> Attempt:
    """Return the first attempt of a record, with the environment of this process."""
    text = variables.SourceText.of(attempt.sources, blobs)
    read, possibly_read = variables_of_trials(attempt, blobs)
    at_start = variables.at_start()
    of_job = variables.portable(job.variables())
    of_ray = job.inherited_by_workers()
    by_script = variables.set_by_script()
    from_shell = variables.portable({name: os.environ[name] for name in possibly_read if name in os.environ})

    # A submitted job's driver starts with the job's variables.
    of_driver = from_shell | _also_in(of_job, os.environ) | by_script
    of_workers = _also_in(from_shell, of_ray)
    absent = set()
    if job.is_local_instance():  # on a cluster, each node may have variables of its own
        for name in by_script:
            if name in of_ray and of_ray[name] != at_start.get(name):
                of_workers[name] = of_ray[name]
        absent = possibly_read - {*os.environ, *of_ray, *of_job}

    driver = text.storable(of_driver, read)
    workers = text.storable(of_workers | of_job, read)
    for name in from_shell.keys() - {*read, *by_script, *of_job}:  # too vague a use to warn of
        if driver.get(name) is None:
            driver.pop(name, None)
            workers.pop(name, None)

    removed = text.names_used() & at_start.keys() - os.environ.keys()
    directory = job.workers_directory()
    recorded = Environment(
        driver_variables=driver,
        worker_variables=workers,
        removed_variables=sorted(removed),
        inherited_variables=sorted(from_shell.keys() & driver.keys() - {*by_script, *of_job}),
        absent_variables=sorted(name for name in absent - removed if not is_secret_name(name)),
        directory="" if directory is None else directory or os.getcwd(),
        runtime_env=job.unrecorded_settings(),
    )
    recorded = replace(recorded, needed_variables=sorted(read & set(recorded.withheld_variables)))

    if recorded.withheld_variables:
        logger.warning(
            "The values of these environment variables may be secrets, so only their names are recorded: %s. "
            "Set them again before a resume.",
            ", ".join(recorded.withheld_variables),
        )
    if recorded.runtime_env:
        obstacle(
            f"The job's runtime_env has {' and '.join(recorded.runtime_env)}, which cannot be recorded. "
            "Give a resume the same."
        )
    return replace(attempt, environment=recorded)


class ResumedEnvironment:
    """The environment variables of a resume. Make it before the recorded ones are applied.

    The recorded variables win over inherited ones, and those that this script or job sets over both.
    """

    def __init__(self, last: Attempt) -> None:
        self._last = last.environment
        self._by_script = variables.chosen()
        self._of_job = variables.portable(job.variables())
        self._present = dict(os.environ)
        found = secrets_of(last, chosen=self._of_job).values
        self._withheld = self._present | _among(found, self._last.withheld_variables)
        self._chosen = self._by_script | self._of_job

    def for_driver(self) -> dict[str, str | None]:
        """Return what to set in this process. None unsets a variable."""
        changes: dict[str, str | None] = dict.fromkeys(self._unset())
        changes |= self._values(self._last.driver_variables)
        return {name: value for name, value in changes.items() if name not in self._by_script}

    def for_new_ray(self) -> dict[str, str | None]:
        """Return the part of `for_driver` that the launch had set by the time that it started Ray."""
        return _among(self.for_driver(), {*self._last.worker_variables, *self._unset()})

    def for_workers(self) -> dict[str, str]:
        """Return the variables to give the actors."""
        names = {*self._last.worker_variables, *self._last.absent_variables}
        return self._values(self._last.worker_variables) | _among(self._chosen, names)

    def unset_in_workers(self) -> tuple[str, ...]:
        return tuple(name for name in self._unset() if name not in self._chosen)

    def notes(self) -> Iterator[str]:
        """Yield what differs from the launch. Call it once Ray runs, whose job may bring variables."""
        last = self._last
        recorded = last.driver_variables | last.worker_variables
        wanted = [
            *last.withheld_variables,
            *(name for name in last.inherited_variables if name not in recorded),
        ]
        for problem in unset_variables(wanted, {*self._withheld, *self._of_job}):
            yield problem.text

        for name, value in recorded.items():
            if value is None or (self._present | self._chosen).get(name, value) == value:
                continue
            if name in self._chosen:
                yield f"The environment variable {name} was {value!r}, and is changed on purpose."
            elif self._has_moved(name, value):
                yield f"The environment variable {name} was {value!r}, which is gone, so it changes."
            else:
                yield _overruled(name, repr(value))
        for name in last.absent_variables:
            if name in self._present and name not in self._chosen:
                yield _overruled(name, "unset")

        if lacking := [key for key in last.runtime_env if key not in job.unrecorded_settings()]:
            yield f"The launch's runtime_env had {' and '.join(lacking)}, and this job's has not."

    def carried_into(self, attempt: Attempt, blobs: Blobs) -> Attempt:
        """Return the next attempt with this environment, so that changes stay in force."""
        last = self._last
        chosen = self._chosen
        added = dict.fromkeys(chosen.keys() & set(last.absent_variables))
        driver = last.driver_variables | added
        workers = last.worker_variables | added
        changed = _among(chosen, driver | workers)
        stored = variables.SourceText.of(attempt.sources, blobs).storable(changed, changed) if changed else {}
        carried = replace(
            last,
            driver_variables={name: stored.get(name, value) for name, value in driver.items()},
            worker_variables={name: stored.get(name, value) for name, value in workers.items()},
            removed_variables=[name for name in last.removed_variables if name not in chosen],
            absent_variables=[name for name in last.absent_variables if name not in chosen],
            needed_variables=sorted(
                name for name in {*last.needed_variables, *added} if stored.get(name) is None
            ),
        )
        return replace(attempt, environment=carried)

    def _values(self, recorded: variables.Variables) -> dict[str, str]:
        """Return the recorded values, with this process's in place of secrets and of paths that are gone."""
        values = {}
        for name, value in recorded.items():
            if value is None or self._has_moved(name, value):
                value = self._withheld.get(name)
            if value is not None:
                values[name] = value
        return values

    def _has_moved(self, name: str, value: str) -> bool:
        """Tell whether a variable held a path that is gone, and this process has another for it."""
        is_gone = os.path.isabs(value) and not os.path.exists(value)
        return is_gone and is_path(self._present.get(name, ""))

    def _unset(self) -> list[str]:
        """Return what the launch did not have. Ray may set an absent one for workers, as it did then."""
        inherited = (name for name in self._last.absent_variables if name in self._present)
        return [*self._last.removed_variables, *inherited]


def changed_by_the_shell(last: Attempt, blobs: Blobs) -> Iterator[Problem]:
    """Yield the variables that a loop has inherited with other values than at its last run.

    Its script has read them by now, so it is too late to put the recorded ones back.
    """
    read, _ = variables_of_trials(last, blobs)
    of_shell = read & {*last.environment.inherited_variables, *last.environment.absent_variables}
    for name, value in ResumedEnvironment(last).for_driver().items():
        if name in of_shell and os.environ.get(name) != value:
            was = "unset" if value is None else "something else"
            if last.environment.driver_variables.get(name) is not None:
                was = repr(value)
            text = (
                f"The environment variable {name} was {was} at the loop's last run, and its code reads it. "
                f"Start the script with it as it was. {variables.how_to_change(name)}"
            )
            yield Problem("problem", "environment", text)


def _among(values: Mapping[str, _Value], names: Collection[str]) -> dict[str, _Value]:
    return {name: value for name, value in values.items() if name in names}


def _also_in(values: Mapping[str, str], other: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if other.get(name) == value}


def _overruled(name: str, value: str) -> str:
    return (
        f"The environment variable {name} is {value} as at the launch, and not as this process "
        f"inherited it. {variables.how_to_change(name)}"
    )
