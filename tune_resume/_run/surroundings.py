"""What surrounded the launch's code and comes back with it: environment variables, the workers' folder."""

import dataclasses
import logging
import os
from collections.abc import Iterator, Sequence

from tune_resume._code import environment
from tune_resume._code.environment import SourceText
from tune_resume._code.source import Source
from tune_resume._common.containment import obstacle
from tune_resume._plan.problems import unset_variables
from tune_resume._ray import job
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs

logger = logging.getLogger(__name__)

# The fields of an attempt that hold them.
SURROUNDINGS = (
    *("driver_variables", "worker_variables", "removed_variables", "inherited_variables"),
    *("directory", "runtime_env"),
)


def with_surroundings(attempt: Attempt, blobs: Blobs) -> Attempt:
    """Return the first attempt of a record, with what surrounds this process."""
    text, of_job = _text_of(attempt.sources, blobs), environment.portable(job.variables())
    by_script, inherited = environment.set_by_script(), job.inherited_by_workers()
    at_start = environment.at_start()
    # A submitted job's driver starts with the job's variables.
    driver = text.storable({n: v for n, v in of_job.items() if os.environ.get(n) == v} | by_script)
    before_ray = {n: inherited[n] for n in by_script if inherited.get(n, at_start.get(n)) != at_start.get(n)}
    workers = text.storable(before_ray | of_job)
    used, directory = text.names_used(), job.workers_directory()
    attempt = dataclasses.replace(
        attempt,
        driver_variables=driver,
        worker_variables=workers,
        removed_variables=sorted(used & at_start.keys() - os.environ.keys()),
        inherited_variables=sorted(used & os.environ.keys() - driver.keys()),
        directory="" if directory is None else directory or os.getcwd(),
        runtime_env=job.unrecorded_settings(),
    )
    if attempt.withheld_variables:
        logger.warning(
            "The values of these environment variables may be secrets, so only their names are recorded: %s. "
            "Set them again before a resume.",
            ", ".join(attempt.withheld_variables),
        )
    if attempt.runtime_env:
        obstacle(
            f"The job's runtime_env has {' and '.join(attempt.runtime_env)}, which cannot be recorded. "
            "Give a resume the same."
        )
    return attempt


def _text_of(sources: Sequence[str], blobs: Blobs) -> SourceText:
    return SourceText([blobs.get(Source.read(digest, blobs).archive, "the source") for digest in sources])


class ResumedSurroundings:
    """The environment variables of a resume. Make it before the recorded ones are applied.

    The recorded variables win over inherited ones, and those that this script or job sets over both.
    """

    def __init__(self, last: Attempt) -> None:
        self._last = last
        self._by_script, self._of_job = environment.set_by_script(), environment.portable(job.variables())
        self._present = dict(os.environ)

    def for_driver(self) -> dict[str, str | None]:
        """Return what to set in this process. None unsets a variable."""
        recorded = {name: value for name, value in self._last.driver_variables.items() if value is not None}
        changes = dict.fromkeys(self._last.removed_variables) | recorded
        return {name: value for name, value in changes.items() if name not in self._by_script}

    def for_new_ray(self) -> dict[str, str | None]:
        """Return the part of `for_driver` that the launch had set by the time that it started Ray."""
        early = {*self._last.worker_variables, *self._last.removed_variables}
        return {name: value for name, value in self.for_driver().items() if name in early}

    def for_workers(self) -> dict[str, str]:
        recorded = self._last.worker_variables.items()
        values = {name: self._present.get(name) if value is None else value for name, value in recorded}
        values |= {name: value for name, value in self._chosen().items() if name in values}
        return {name: value for name, value in values.items() if value is not None}

    def unset_in_workers(self) -> tuple[str, ...]:
        return tuple(name for name in self._last.removed_variables if name not in self._chosen())

    def notes(self) -> Iterator[str]:
        """Yield what differs from the launch. Call it once Ray runs, whose job may bring variables."""
        last, chosen = self._last, self._chosen()
        needed = (*last.withheld_variables, *last.inherited_variables)
        yield from (p.text for p in unset_variables(needed, self._present.keys() | self._of_job.keys()))
        for name, value in (last.driver_variables | last.worker_variables).items():
            if value is not None and chosen.get(name, value) != value:
                yield f"The environment variable {name} was {value!r}, and is changed by this script or job."
            elif value is not None and name not in chosen and self._present.get(name, value) != value:
                yield (
                    f"The environment variable {name} is {value!r} as at the launch, and not as this process "
                    "inherited it. To change it, set it in the script that resumes."
                )
        if lacking := [key for key in last.runtime_env if key not in job.unrecorded_settings()]:
            yield f"The launch's runtime_env had {' and '.join(lacking)}, and this job's has not."

    def carried_into(self, attempt: Attempt, blobs: Blobs) -> Attempt:
        """Return the next attempt with these surroundings, so that changes stay in force."""
        last = self._last
        recorded = last.driver_variables | last.worker_variables
        changed = {name: value for name, value in self._chosen().items() if name in recorded}
        stored = _text_of(attempt.sources, blobs).storable(changed) if changed else {}
        return dataclasses.replace(
            attempt,
            driver_variables={name: stored.get(name, value) for name, value in last.driver_variables.items()},
            worker_variables={name: stored.get(name, value) for name, value in last.worker_variables.items()},
            removed_variables=list(self.unset_in_workers()),
            inherited_variables=last.inherited_variables,
            directory=last.directory,
            runtime_env=last.runtime_env,
        )

    def _chosen(self) -> dict[str, str]:
        return self._by_script | self._of_job
